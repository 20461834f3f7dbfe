# Whoever reaches a scheduler or a worker can run code on it, so every part must show a certificate.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /tls/ca.crt
      scheduler: {cert: /tls/tls.crt, key: /tls/tls.key}
      worker: {cert: /tls/tls.crt, key: /tls/tls.key}
      client: {cert: /tls/tls.crt, key: /tls/tls.key}
  # Dask's HTTP pages ask for no certificate, and show logs and task names.
  scheduler:
    http: {routes: [distributed.http.health]}
  worker:
    http: {routes: [distributed.http.health]}
    profile: {enabled: false}
