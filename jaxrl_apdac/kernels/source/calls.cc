// The kernels as XLA calls them. This is the one file that is compiled.
#include "convolution.h"
#include "norm.h"
#include "peak.h"
#include "residual.h"

namespace {

// Turns a kernel's exceptions into XLA's errors.
template <auto kernel>
struct Guarded;
template <class... Arguments, void (*kernel)(Arguments...)>
struct Guarded<kernel> {
  static ffi::Error call(Arguments... arguments) {
    try {
      kernel(arguments...);
      return ffi::Error::Success();
    } catch (const std::invalid_argument& error) {
      return ffi::Error::InvalidArgument(error.what());
    } catch (const std::bad_alloc&) {
      return ffi::Error(ffi::ErrorCode::kResourceExhausted, "a CPU kernel ran out of memory");
    }
  }
};

using Winners = ffi::Buffer<ffi::S8>;

auto threads() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>(); }

template <class Binding>
auto with_form(Binding binding) {
  return std::move(binding)
      .template Attr<int64_t>("stride")
      .template Attr<int64_t>("same")
      .template Attr<int64_t>("relu")
      .template Attr<int64_t>("pool");
}

}  // namespace

#define EXPORT(kernel, binding) \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxrl_apdac_##kernel, Guarded<kernel>::call, binding)

EXPORT(convolution,
       with_form(threads().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>().Ret<Winners>()));
EXPORT(convolution_gradients, with_form(threads()
                                            .Arg<In>()
                                            .Arg<Winners>()
                                            .Arg<In>()
                                            .Arg<In>()
                                            .Arg<In>()
                                            .Ret<In>()
                                            .Ret<In>()
                                            .Ret<In>()));
EXPORT(residual, threads().Arg<In>().Arg<In>().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>());
EXPORT(residual_gradients, threads()
                               .Arg<In>()
                               .Arg<In>()
                               .Arg<In>()
                               .Arg<In>()
                               .Arg<In>()
                               .Ret<In>()
                               .Ret<In>()
                               .Ret<In>()
                               .Ret<In>()
                               .Ret<In>());
EXPORT(norm_relu, threads().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Attr<int64_t>("local"));
EXPORT(
    norm_relu_gradients,
    threads().Arg<In>().Arg<In>().Arg<In>().Arg<In>().Ret<In>().Ret<In>().Ret<In>().Attr<int64_t>(
        "local"));
