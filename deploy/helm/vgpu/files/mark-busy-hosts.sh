#!/bin/bash
# Gives each busy host a deletion cost of 1, and each idle one 0, so that its Deployment removes idle
# hosts first. Takes the hosts' label selector and the seconds between rounds.
set -uo pipefail

readonly SELECTOR=$1 PERIOD=$2
readonly ACCOUNT=/var/run/secrets/kubernetes.io/serviceaccount
readonly COST=controller.kubernetes.io/pod-deletion-cost
readonly BUSY=$'\nvgpu_host_sessions(_waiting)? [1-9]'

in_url() {
    if [[ $1 == *:* ]]; then echo "[$1]"; else echo "$1"; fi
}

# ask_api SUFFIX [OPTION]...: the token is renewed in its file, and stays out of the arguments.
ask_api() {
    local server
    server=https://$(in_url "$KUBERNETES_SERVICE_HOST"):$KUBERNETES_SERVICE_PORT
    echo "Authorization: Bearer $(<$ACCOUNT/token)" |
        curl --silent --show-error --fail --max-time 30 --cacert $ACCOUNT/ca.crt --header @- \
            "${@:2}" "$server/api/v1/namespaces/$(<$ACCOUNT/namespace)/pods$1"
}

list_hosts() {
    ask_api '' --get --data-urlencode "labelSelector=$SELECTOR" |
        jq --raw-output --arg cost $COST '.items[]
            | select(.status.podIP and (.metadata.deletionTimestamp | not))
            | [.metadata.name, .status.podIP, .metadata.annotations[$cost] // "0"] | @tsv'
}

# A host that does not answer keeps its cost.
mark() {
    local name=$1 address=$2 old=$3 page new=0
    page=$(curl --silent --fail --max-time 2 "http://$(in_url "$address"):9447/metrics") || return
    [[ $page =~ $BUSY ]] && new=1
    [[ $new == "$old" ]] && return
    ask_api "/$name" --request PATCH --header 'Content-Type: application/merge-patch+json' \
        --data "{\"metadata\": {\"annotations\": {\"$COST\": \"$new\"}}}" --output /dev/null &&
        echo "$name has the deletion cost $new"
}

trap exit TERM
while true; do
    list_hosts | while read -r name address old; do
        mark "$name" "$address" "$old"
    done
    sleep "$PERIOD" &
    wait
done
