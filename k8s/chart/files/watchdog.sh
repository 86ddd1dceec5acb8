# Ends a run's two Jobs when one of them has failed. COORDINATOR and TRAINERS name them.
# They replace every pod that ends or is deleted, so this also decides when to stop trying.
account=/var/run/secrets/kubernetes.io/serviceaccount
namespace=namespaces/$(cat $account/namespace)

# Takes a path of the API, and options for curl. The token goes through stdin, since arguments are no secret.
call() {
  path=$1
  shift
  echo "Authorization: Bearer $(cat $account/token)" |
    curl --silent --show-error --noproxy '*' --max-time 20 --cacert $account/ca.crt --header @- "$@" \
      "https://kubernetes.default.svc/$path"
}

# Takes a Job's name, and prints failed, complete, gone or active; or nothing, if the API does not answer.
# A Job gets the conditions Failed and Complete only when no pod is Terminating, so their forerunners count too.
state() {
  call "apis/batch/v1/$namespace/jobs/$1" | jq --raw-output '
    [.status.conditions?[]? | select(.status == "True") | .type] as $conditions
    | if .code == 404 then "gone"
      elif $conditions | any(. == "Failed" or . == "FailureTarget") then "failed"
      elif $conditions | any(. == "Complete" or . == "SuccessCriteriaMet") then "complete"
      else "active" end'
}

# Takes a Job's name and the failures to bear for each pod. Prints why the Job must fail, if it must.
# A pod that was deleted, preempted or evicted, or that left in good order with 143, has not failed.
fault() {
  call "api/v1/$namespace/pods?labelSelector=batch.kubernetes.io/job-name=$1&fieldSelector=status.phase=Failed" |
    jq --raw-output --argjson limit "$2" '
      [.items[]?
        | select(.metadata.deletionTimestamp == null)
        | select(any(.status.conditions[]?; .type == "DisruptionTarget" and .status == "True") | not)
        | {name: .metadata.name,
           index: .metadata.annotations["batch.kubernetes.io/job-completion-index"],
           code: (.status.containerStatuses // [] | map(select(.name == "cluemap"))[0].state.terminated.exitCode)}
        | select(.code != 143)]
      | first((.[] | select(.code == 2) | "the pod \(.name) exited 2"),
              (group_by(.index)[] | select(length > $limit) | "the pod \(.[0].name) failed \(length) times"))'
}

# A deadline that has passed makes Kubernetes end the Job's pods with SIGTERM, and keep the Job and its failed pods.
end() {
  echo "ending $1, because $2; its log has the reason"
  call "apis/batch/v1/$namespace/jobs/$1" --fail --output /dev/null --request PATCH \
    --header 'Content-Type: application/merge-patch+json' --data '{"spec":{"activeDeadlineSeconds":1}}'
}

end_at_fault() {
  reason=$(fault "$1" "$2")
  [ -z "$reason" ] || end "$1" "$reason"
}

while :; do
  coordinator=$(state "$COORDINATOR")
  trainers=$(state "$TRAINERS")
  [ "$coordinator" != active ] || end_at_fault "$COORDINATOR" "$COORDINATOR_LIMIT"
  [ "$trainers" != active ] || end_at_fault "$TRAINERS" "$TRAINERS_LIMIT"

  # The other Job usually ends by itself within moments, and then keeps its logs. So a state counts only if it lasts.
  now="$coordinator $trainers"
  if [ "$now" = "${before-}" ]; then
    case $now in
      "failed active") end "$TRAINERS" "$COORDINATOR has failed" ;;
      "active failed") end "$COORDINATOR" "$TRAINERS has failed" ;;
      *active* | " "* | *" ") ;;
      *) exit 0 ;;
    esac
  fi
  before=$now
  sleep 5
done
