# For `sites.store = "kubernetes"`. It is NVIDIA's definition with two more status fields, so it can
# be applied over theirs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sites.forge.nvidia.io
spec:
  group: forge.nvidia.io
  scope: Namespaced
  names:
    kind: Site
    listKind: SiteList
    plural: sites
    singular: site
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Site, type: string, jsonPath: .spec.sitename }
        - { name: Provider, type: string, jsonPath: .spec.provider }
        - { name: State, type: string, jsonPath: .status.bootstrapstate }
        - { name: Health, type: string, jsonPath: .status.controlplanestatus }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          description: A remote site. site-manager sees it only if its name is site-UUID.
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: a site's spec cannot change
              properties:
                uuid:
                  type: string
                sitename:
                  type: string
                provider:
                  description: The company that runs the site, whose admins may manage it.
                  type: string
                fcorg:
                  type: string
            status:
              type: object
              properties:
                otp:
                  type: object
                  properties:
                    passcode:
                      description: The one-time password, sealed. A clear one is sealed when the site is next read.
                      type: string
                    timestamp:
                      description: When it expires, in RFC 3339.
                      type: string
                bootstrapstate:
                  description: AwaitHandshake, HandshakeComplete or RegistrationComplete.
                  type: string
                controlplanestatus:
                  description: Unknown, Healthy, Degraded or Unreachable.
                  type: string
                lineageid:
                  description: Which certificates speak for the site. All its others are revoked.
                  type: string
                lastheartbeat:
                  description: In RFC 3339.
                  type: string
