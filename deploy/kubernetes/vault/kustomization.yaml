# Gives the gateway, and no other container, a token with which to log in to Vault. List it after
# the sidecar. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - service-account.yaml

patches:
  - path: pod.yaml
    target: {labelSelector: postern/sidecar=true}
