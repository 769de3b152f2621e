#!/usr/bin/env bash
# The scale-down procedure as a careful operator would script it, with no fixed sleeps and with
# independent work done at once. It has no checkpoints, preflight or check of the keys.
set -euo pipefail

# The worker comes after the control planes.
worker=${1:-3}
members=$(seq 0 $((worker - 1)))
old=($(seq -f 192.168.1.10%g "$worker") 192.168.1.111)
new=($(seq -f 192.168.10.%g "$worker") 192.168.10.11)

at() { talosctl -e "$1" -n "$1" "${@:2}"; }
# A short limit, since a call to a node that is still down would otherwise hang.
probe() { timeout 0.5 talosctl -e "$1" -n "$1" "${@:2}" 2>/dev/null; }
await() { for _ in $(seq 3000); do "$@" >/dev/null && return; sleep 0.05; done; return 1; }
is_voter() { probe "${new[0]}" etcd members | grep -q "https://$1:2380 .*https://$1:2379 .*false"; }
is_healthy() { probe "$1" service etcd | grep -q '^HEALTH *OK'; }
all() { for job in $(jobs -p); do wait "$job"; done; }

at "${old[0]}" etcd snapshot etcd.snapshot &
for i in $members "$worker"; do
  at "${old[i]}" get machineconfig v1alpha1 -o 'jsonpath={.spec}' >"$i.yaml" &
done
all
"$REIP" rewrite --in-place "$REIP_MAPPING" ./?.yaml

for i in ${members#0}; do
  at "${old[i]}" etcd forfeit-leadership
  at "${old[i]}" etcd leave
done
at "${old[0]}" etcd snapshot etcd.snapshot &
for i in $members "$worker"; do at "${old[i]}" apply-config --mode staged -f "$i.yaml" & done
all

for i in $members; do
  at "${old[i]}" reboot --wait=false
  await is_voter "${new[i]}"
done
at "${old[worker]}" reboot --wait=false
await probe "${new[worker]}" version &
for i in $members; do await is_healthy "${new[i]}" & done
all
