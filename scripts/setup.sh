# Shared by the scripts beside this one, which source it. Each step does nothing if it is done.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
# Every pytest worker would otherwise compile the whole package again.
unset PYTHONDONTWRITEBYTECODE

# What it takes to fetch Slurm, to make a sandbox, and to build the warped clock.
sandbox_packages=(
    python3-venv mmdebstrap patchelf debian-archive-keyring uidmap procps iproute2 gcc libc6-dev
)

install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "No apt-get here, so nothing was installed. See docs/how-to/builds.md for this host." >&2
        return
    fi
    local package missing=() as_root=()
    for package; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing system packages: ${missing[*]}"
    [ "$EUID" = 0 ] || as_root=(sudo)
    # One unreachable third-party source fails the update, but rarely the installation.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Installs this checkout into .venv, with any further requirements that are given.
install_project() {
    local stamp
    stamp=$venv/installed-$({ echo "$root" "$@"; cat "$root/pyproject.toml"; } | cksum | tr ' ' -)
    [ ! -e "$stamp" ] || return 0
    echo "Installing slurm-atf and its Python dependencies into $venv"
    "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --editable "$root" "$@"
    touch "$stamp"
}
