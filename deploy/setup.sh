#!/bin/sh
# Gives the cluster its token: the one in Ray's usual place, made now if there is none. Compose reads it from .env.
set -eu
umask 077
cd "$(dirname "$0")/.."
token_file=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
if [ ! -s "$token_file" ]; then
  mkdir -p "$(dirname "$token_file")"
  od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$token_file"
fi
settings=${ROLLCAST_ENV_FILE:-.env}
touch "$settings"
{ grep -v '^RAY_AUTH_TOKEN=' "$settings" || true; printf 'RAY_AUTH_TOKEN='; tr -d ' \r\n' <"$token_file"; echo; } >"$settings.new"
mv "$settings.new" "$settings"
echo "The token is in $token_file and $settings. Next: docker compose up -d"
