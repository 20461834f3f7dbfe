#!/bin/sh
# Make this installation's certificates (tls/) and passwords (.env). It refuses to replace either.
set -euC
cd "$(dirname "$0")"
umask 077
sh ../make_certificates.sh tls
cat > .env <<END
S3_USER=wsidask-$(openssl rand -hex 4)
S3_PASSWORD=$(openssl rand -hex 24)
VIEWER_TOKEN=$(openssl rand -hex 24)
END
