#!/usr/bin/env bash
# A one-node Slurm on loopback, from Debian's slurm-wlm and munge. Run it as root.
#
#   slurm.sh start FOLDER    then: export SLURM_CONF=FOLDER/slurm.conf
#   slurm.sh stop FOLDER
#
# Jobs in the partition `urgent` pre-empt those in `main`.
set -euo pipefail

if [[ $# != 2 || ! $1 =~ ^(start|stop)$ ]]; then
    echo "usage: $0 start|stop FOLDER" >&2
    exit 2
fi
folder=$(realpath -m "$2")
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

wait_for() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 0.2
    done
    echo "gave up waiting for: $*" >&2
    return 1
}
is_idle() { [[ $(sinfo --noheader --partition main --format %T 2>/dev/null) == idle ]]; }
is_empty() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }
is_gone() { ! grep -qaF "$folder" "/proc/$1/environ" 2>/dev/null; }

free_port() {
    local port
    while port=$((20000 + RANDOM % 10000)); [[ -n $(ss -Hltn "sport = :$port") ]]; do :; done
    echo "$port"
}

daemon() {
    setsid "$@" >"$folder/$1.out" 2>&1 </dev/null &
    echo $! >"$folder/$1.started"
}

stop() {
    if [[ -e $folder/slurmctld.started ]] && ! is_gone "$(<"$folder/slurmctld.started")"; then
        scancel --user root || true
        wait_for is_empty || true
    fi
    for name in slurmd slurmctld munged; do
        [[ -e $folder/$name.started ]] || continue
        pid=$(<"$folder/$name.started")
        is_gone "$pid" || kill "$pid"
        wait_for is_gone "$pid"
        rm "$folder/$name.started"
    done
}

start() {
    local host
    host=$(hostname -s)
    # The daemons listen at the address of this machine's name.
    if [[ $(getent ahostsv4 "$(hostname)" | head -1) != 127.* ]]; then
        echo "the name $(hostname) must resolve to a loopback address" >&2
        exit 3
    fi
    if [[ -e $folder/munged.started ]]; then
        echo "a cluster was started in $folder; stop it first" >&2
        exit 2
    fi
    mkdir -p "$folder"/{state,spool}
    (umask 077 && head -c 128 /dev/urandom >"$folder/munge.key")
    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$host
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
ReturnToService=2
MaxArraySize=3
NodeName=$host CPUs=$(nproc --all) RealMemory=$(awk '/MemTotal/ {print int($2 / 1100)}' /proc/meminfo)
PartitionName=main Nodes=$host Default=YES PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=$host PriorityTier=2
CONF
    trap stop EXIT
    daemon munged --foreground --force --key-file "$folder/munge.key" \
        --socket "$folder/munge.socket" --pid-file "$folder/munged.pid" \
        --seed-file "$folder/munged.seed"
    wait_for test -S "$folder/munge.socket"
    daemon slurmctld -D
    daemon slurmd -D
    wait_for is_idle
    trap - EXIT
    echo "export SLURM_CONF=$SLURM_CONF"
}

"$1"
