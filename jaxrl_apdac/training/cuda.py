"""Makes a process that was given a GPU stop at once if CUDA does not start.

Left alone, JAX logs the cause and carries on with the CPU. If it sees no NVIDIA device, it does so
even when JAX_PLATFORMS names CUDA.
"""

import logging
import os
from logging.handlers import BufferingHandler

import jax

_MOST_LOG_RECORDS = 1000


def gpu_job_variables() -> dict[str, str]:
    """Return the environment variables that make a job insist on its GPU."""
    if os.environ.get("JAX_PLATFORMS", "").startswith("rocm"):
        return {}  # the user has chosen an AMD GPU
    return {"JAX_PLATFORMS": "cuda,cpu"}


def require_cuda_if_asked() -> None:
    """If JAX_PLATFORMS names CUDA first, start it, or raise an error that says why it failed.

    Call this before anything else starts JAX, which tries its plug-ins only once.
    """
    if (jax.config.jax_platforms or "").split(",")[0] != "cuda":
        return
    logger, log = logging.getLogger("jax"), BufferingHandler(_MOST_LOG_RECORDS)
    logger.addHandler(log)
    try:
        jax.devices("cuda")
    except (RuntimeError, AssertionError) as error:  # JAX asserts that some backend has started
        # A plug-in's error is only logged. What is raised afterwards is its consequence.
        logged = [str(record.exc_info[1]) for record in log.buffer if record.exc_info]
        cause = " ".join((logged[0] if logged else _explain(error)).split())
        raise OSError(f"CUDA did not start: {cause}\n{installation_advice()}") from None
    finally:
        logger.removeHandler(log)


def installation_advice() -> str:
    return (
        f'In a checkout, use: uv run --with "jax[cuda13]=={jax.__version__}" ...\n'
        "Elsewhere, install jaxrl-apdac with its extra [cuda].\n"
        "For a driver before 580, or a V100 or older card, use the extra [cuda12] instead, or "
        'jax[cuda12] with "nvidia-cudnn-cu12<9.11".'
        "\nThe two conflict, so change from one to the other in a new environment."
    )


def _explain(error: Exception) -> str:
    if isinstance(error, AssertionError) or "Unknown backend" in str(error):
        return "this process sees no NVIDIA device."
    if "not in the list of known backends" in str(error):
        return "JAX's CUDA plug-in is not installed."
    return str(error).partition(" (set JAX_PLATFORMS")[0]
