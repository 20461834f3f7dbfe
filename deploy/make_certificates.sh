#!/bin/sh
# Write ca.crt, tls.crt and tls.key into a new folder. Dask gives every certificate of its authority
# the same rights, so one serves all parts. The authority's key is thrown away.
set -eu
folder=${1:?usage: make_certificates.sh NEW_FOLDER}
mkdir -m 700 "$folder"
cd "$folder"
trap 'rm -f ca.key' EXIT

certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 730 "$@"
}
certify -subj "/CN=wsidask authority" -keyout ca.key -out ca.crt
certify -subj "/CN=wsidask" -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth

# The folder keeps other users out. The files must be readable by the image's user, who is not their owner.
chmod 644 ca.crt tls.crt tls.key
