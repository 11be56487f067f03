#!/usr/bin/env bash
# Cuts one master off from five other nodes, and joins it again. Arguments: the server, redis-cli.
# It runs in a network namespace of its own, and makes a second one for that master.
set -euo pipefail
server=$1 cli=$2 work=$(mktemp -d) pids=()
PATH=$PATH:/usr/sbin
trap 'kill -9 "${pids[@]}"; rm -rf "$work"' EXIT

wait_until() {
    for _ in {1..300}; do
        eval "$1" >/dev/null 2>&1 && return
        sleep 0.1
    done
    echo "it never came to be that: $1" >&2
    exit 1
}

unshare --net sleep 300 &
pids+=($!)
far=(nsenter --target $! --net)
wait_until "[[ \$(readlink /proc/$!/ns/net) != \$(readlink /proc/self/ns/net) ]]"
ip link add near type veth peer name far netns "${pids[0]}"
ip address add 10.0.0.1/24 dev near
"${far[@]}" ip address add 10.0.0.2/24 dev far
for link in lo near; do ip link set $link up; done
for link in lo far; do "${far[@]}" ip link set $link up; done

nodes=(10.0.0.2:7000 10.0.0.1:700{1..5})
for node in "${nodes[@]}"; do
    place=()
    [[ $node == 10.0.0.1:* ]] || place=("${far[@]}")
    mkdir "$work/$node"
    "${place[@]}" "$server" --bind "${node%:*}" --port "${node#*:}" --dir "$work/$node" --shards 2 \
        --protected-mode no --cluster-enabled yes --cluster-node-timeout 60000 \
        --cluster-ping-interval 200 --repl-diskless-sync-delay 0 --logfile log &
    pids+=($!)
    wait_until "'$cli' -u redis://$node ping"
done
"$cli" --cluster create "${nodes[@]}" --cluster-replicas 1 --cluster-yes >&2

# The key `b` is in the first master's slots.
lone() { "${far[@]}" "$cli" -h 10.0.0.2 -p 7000 "$@"; }
rest() { timeout 2 "$cli" -c -h 10.0.0.1 -p 7001 "$@"; }
wait_until '[[ $(printf "SET b confirmed\nWAIT 1 500\n" | lone | tail -1) == 1 ]]'
ip link set near down
[[ $(lone set b unconfirmed) == OK ]]
# Until now, no node could be taken for dead just because the machine is slow.
lone config set cluster-node-timeout 1500 >/dev/null
for port in 700{1..5}; do "$cli" -h 10.0.0.1 -p $port config set cluster-node-timeout 1500 >/dev/null; done
wait_until '[[ $(lone get b) == CLUSTERDOWN* ]]'
wait_until '[[ $(rest get b) == confirmed ]]'
ip link set near up
wait_until '[[ $(printf "READONLY\nGET b\n" | lone | tail -1) == confirmed ]]'
[[ $(lone role | head -1) == slave ]]
wait_until "'$cli' --cluster check ${nodes[1]}"
