# A CA of the cluster's own and the servers' certificate, from cert-manager.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: quorate-self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: quorate-ca
spec:
  isCA: true
  commonName: quorate CA
  duration: 87600h
  secretName: quorate-ca
  # Keep the key on renewal. A CA with a new key could not verify the certificates in use.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: quorate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: quorate
spec:
  ca: {secretName: quorate-ca}
---
# For an application or a person, copy this with another name, the unit
# quorate-client or quorate-operator, and no "server auth".
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: quorate-peer
spec:
  commonName: quorate
  subject:
    organizationalUnits: [quorate-peer]
  usages: [digital signature, server auth, client auth]
  secretName: quorate-peer
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef: {name: quorate}
