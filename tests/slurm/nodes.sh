#!/usr/bin/env bash
# Runs a command on the first node of a two-node Slurm: nodes.sh EMPTY_FOLDER COMMAND...
# The nodes are network namespaces with no route out, and every daemon ends with the command. It needs root.
set -euo pipefail
if [ $$ != 1 ]; then
  exec unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc "$0" "$@"
fi
folder=$1
shift

# These mounts are private. They keep the daemons away from the machine's own sockets and control groups.
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /sys/fs/cgroup
printf '127.0.0.1 localhost\n10.0.0.1 node1\n10.0.0.2 node2\n' >"$folder/hosts"
echo 'nameserver 127.0.0.1' >"$folder/resolv.conf"
mount --bind "$folder/hosts" /etc/hosts
mount --bind "$folder/resolv.conf" /etc/resolv.conf

hostname node1
ip netns add node2
ip link add eth0 type veth peer name eth0 netns node2
ip address add 10.0.0.1/24 dev eth0
ip -n node2 address add 10.0.0.2/24 dev eth0
for link in lo eth0; do
  ip link set $link up
  ip -n node2 link set $link up
done

export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=node1
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/%n
SlurmdPidFile=/run/%n.pid
SlurmctldLogFile=$folder/controller.log
SlurmdLogFile=$folder/%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# A requeued job waits this long before it may start again.
AuthInfo=cred_expire=10
NodeName=node[1-2] CPUs=2 Gres=gpu:2
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL PriorityTier=2
END
# Slurm only needs a device file for each GPU. The trainers then find none, and use the CPU.
printf 'Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n' >"$folder/gres.conf"
echo 'CgroupPlugin=cgroup/v1' >"$folder/cgroup.conf"

mkdir /run/munge "$folder"/{state,node1,node2}
mungekey --keyfile /run/munge/key
munged --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld
slurmd -N node1
nsenter --net=/run/netns/node2 unshare --uts sh -c 'hostname node2 && slurmd -N node2'
"$@"
