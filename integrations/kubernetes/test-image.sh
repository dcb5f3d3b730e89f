#!/usr/bin/env bash
# Tests the Containerfile without a container engine: runs its build command with this machine's
# cargo, and lays out the files of its last stage. With only those and a service account in sight,
# and as the image's user, the entry point must then get ready against a real API server.
#
#   test-image.sh            with the release build, as the Containerfile has it
#   test-image.sh --debug    with a debug build, which reuses what test.sh has compiled
#
# Needs Linux, cargo, micromamba, and root or user namespaces.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
repository=$(cd ../.. && pwd)

case ${1-} in
"") steps=$(cat Containerfile) ;;
--debug) steps=$(sed -e 's/ --release//' -e 's|/release/|/debug/|' Containerfile) ;;
*) echo "usage: test-image.sh [--debug]" >&2 && exit 2 ;;
esac

# The arguments of the one instruction that starts so.
instruction() { sed -n "s/^$1 //p" <<<"$steps"; }

rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
if ! grep -q "^FROM .*/rust:$rust-" Containerfile; then
    echo "test-image.sh: the Containerfile must build with Rust $rust, as Cargo.toml says" >&2
    exit 1
fi

# The first stage has the repository at /src.
workdir=$(instruction WORKDIR)
(cd "$repository${workdir#/src}" && sh -c "$(instruction RUN)")

source tests/control-plane.sh
root=$run/root
read -r built installed < <(instruction 'COPY --from=build')
install -D "$repository${built#/src}" "$root$installed"

# What the kubelet would mount.
secret=$root/var/run/secrets/kubernetes.io/serviceaccount
install -D "$run/certs/apiserver.crt" "$secret/ca.crt"
kubectl create token extender --namespace slotwise >"$secret/token"
printf slotwise >"$secret/namespace"
chmod -R a+rX "$root"

IFS=: read -r user group < <(instruction USER)
isolate=("$(command -v unshare)" --root="$root")
if ((EUID == 0)); then
    isolate+=(--setuid="$user" --setgid="$group")
else
    isolate+=(--map-user="$user" --map-group="$group")
fi
start env -i "$(instruction ENV)" KUBERNETES_SERVICE_HOST=127.0.0.1 KUBERNETES_SERVICE_PORT="${api##*:}" \
    "${isolate[@]}" "$(instruction ENTRYPOINT | tr -d '[]"')" --listen "$extender"
await kubectl --server "http://$extender" get --raw /readyz

kill -TERM "${started[-1]}"
wait "${started[-1]}"
echo "The image's extender got ready, and stopped cleanly."
