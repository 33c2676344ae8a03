# shellcheck shell=bash
# Hosts that are network namespaces with names of their own. Source it in a network namespace that is yours,
# where it puts a bridge for each of their networks.

# The networks, of which host N has address N + 1.
declare -A subnets=([eth0]=192.0.2 [eth1]=198.51.100 [eth2]=203.0.113)
# The process that holds each host's namespaces.
holders=()

# on HOST COMMAND...
on() { nsenter --net --uts --target "${holders[$1]}" "${@:2}"; }

# make_hosts NAME...: they end with this shell.
make_hosts() {
  local name network host
  for network in "${!subnets[@]}"; do
    ip link add name "$network" up type bridge
  done
  for name in "$@"; do
    host=${#holders[@]}
    setpriv --pdeathsig KILL unshare --net --uts sleep infinity &
    holders+=($!)
    until [[ $(<"/proc/$!/comm") == sleep ]]; do sleep 0.01; done
    printf %s "$name" | on "$host" tee /proc/sys/kernel/hostname >/dev/null
    on "$host" ip link set lo up
    for network in "${!subnets[@]}"; do
      ip link add name "$network-$host" master "$network" up type veth peer name "$network" netns $!
      on "$host" ip address add "${subnets[$network]}.$((host + 1))/24" dev "$network"
      # A queue would let a long segment pass whole, however low its rate is.
      on "$host" ip link set "$network" gso_max_segs 1 up
    done
  done
}

# limit HOST NETWORK RATE: for all that the host sends there.
limit() {
  on "$1" tc qdisc add dev "$2" root handle 1: htb default 1
  on "$1" tc class add dev "$2" parent 1: classid 1:1 htb rate "$3" quantum 1514
}

# slow_link FROM TO NETWORK RATE: in that direction, from a host that has a limit.
slow_link() {
  on "$1" tc class add dev "$3" parent 1: classid 1:2 htb rate "$4" quantum 1514
  on "$1" tc filter add dev "$3" parent 1: protocol ip u32 match ip dst "${subnets[$3]}.$(($2 + 1))" flowid 1:2
}

# cut_link HOST HOST NETWORK: their packets to each other vanish, and nothing tells them so.
cut_link() {
  on "$1" ip neighbour replace "${subnets[$3]}.$(($2 + 1))" dev "$3" lladdr 02:00:00:00:00:00
  on "$2" ip neighbour replace "${subnets[$3]}.$(($1 + 1))" dev "$3" lladdr 02:00:00:00:00:00
}
