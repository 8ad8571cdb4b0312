#!/usr/bin/env bash
# Makes a base image from Debian's packages, for a machine that cannot pull one. Needs root.
# Usage: base-image.sh NAME
set -euo pipefail
command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -y -qq debootstrap; }
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates stable "$root" >/dev/null
# The build installs packages, so it has to trust whom this machine trusts.
bundle=/etc/ssl/certs/ca-certificates.crt
cp "$bundle" "$root$bundle"
rm -f "$root"/var/cache/apt/archives/*.deb
tar -C "$root" -c . | docker import --change "ENV PIP_CERT=$bundle SSL_CERT_FILE=$bundle" \
  --change 'ENV PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin' - "$1"
