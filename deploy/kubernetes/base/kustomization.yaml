# A Deployment and an indexed Job of agents, each with a gateway. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - job.yaml

components:
  - ../sidecar

configMapGenerator:
  - name: postern-policy
    files: [postern.yaml]
    # With a new name for each change, every agent would be restarted.
    options: {disableNameSuffixHash: true}
