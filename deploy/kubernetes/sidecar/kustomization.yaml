# Adds the gateway to each workload that has the label postern/sidecar: "true". The workload needs a
# container named "agent", with its whole command line in `args`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - network-policy.yaml

patches:
  # Changes nothing, but fails for a kind that keeps its pod elsewhere, such as a CronJob or a Pod.
  # That would otherwise run with no fence.
  - patch: |-
      - {op: copy, from: /spec/template/spec/containers, path: /spec/template/spec/containers}
    target: {labelSelector: postern/sidecar=true}
  - path: pod.yaml
    target: {labelSelector: postern/sidecar=true}
