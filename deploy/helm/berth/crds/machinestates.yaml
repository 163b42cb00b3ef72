apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machinestates.berth.internal
spec:
  group: berth.internal
  scope: Cluster
  names: {kind: MachineState, plural: machinestates, singular: machinestate}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Placement, type: string, jsonPath: .spec.placement}
        - {name: Policy, type: string, jsonPath: .spec.policy.topology}
        - {name: Scope, type: string, jsonPath: .spec.policy.scope}
        - {name: CPUs, type: string, jsonPath: .spec.machine.cpus}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        # Helm never upgrades a definition, so this one keeps the fields that later daemons add.
        openAPIV3Schema:
          description: The NUMA topology, policy, devices and grants of the Kubernetes node of the same name.
          type: object
          properties:
            spec:
              description: How the machine decides. It is absent when its daemon cannot tell.
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [format]
              properties:
                format: {type: integer, minimum: 1}
                placement: {type: string, description: "joint under berth serve, or kubelet."}
            status:
              description: What is held now.
              type: object
              x-kubernetes-preserve-unknown-fields: true
