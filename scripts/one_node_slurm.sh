#!/usr/bin/env bash
# Run a command beside a real Slurm of one node, to try sweeps and arrays without a cluster.
#   scripts/one_node_slurm.sh rlcompopt train --multirun seed=0,1 experiment=smoke hydra/launcher=submitit_slurm
# Needs Debian's slurmctld, slurmd, slurm-client, munge and iproute2, and root.
# Slurm lives in private namespaces: it has no network but their loopback, and nothing of it outlives the command.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: $0 COMMAND..." >&2; exit 2; }
PATH=$PATH:/usr/sbin

if [ "$1" != --inside ]; then
  # Short, because it holds Unix sockets.
  state=$(mktemp -d /tmp/slurm.XXXXXX)
  trap 'rm -rf "$state"' EXIT
  unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" --inside "$state" "$@"
  exit
fi
state=$2
shift 2

hostname localhost
ip link set lo up
# Slurm asks getaddrinfo for configured addresses, and 127.0.0.1 does not count as one.
ip address add 127.0.0.2/8 dev lo

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=one
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc) RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)
PartitionName=main Nodes=localhost Default=YES MaxTime=INFINITE State=UP
CONF
mkdir "$state/controller" "$state/node"

wait_for() {
  for _ in {1..600}; do
    "$@" 2>/dev/null && return
    sleep 0.1
  done
  echo "Slurm did not start:" >&2
  cat "$state"/*.log >&2
  exit 1
}
is_idle() { [ "$(sinfo --noheader --format=%t)" = idle ]; }

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --socket "$state/munge.socket" --key-file "$state/munge.key" \
  --pid-file "$state/munged.pid" --seed-file "$state/munged.seed" &>"$state/munged.log" &
wait_for test -S "$state/munge.socket"
slurmctld -D &>"$state/slurmctld.log" &
slurmd -D &>"$state/slurmd.log" &
wait_for is_idle

"$@"
