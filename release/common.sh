# What the release scripts share. Each works on the repository that it lies in.
# shellcheck shell=bash

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PATH=$root/.ci/tools/bin:$PATH

fail() {
  echo "error: $*" >&2
  exit 1
}

usage() {
  echo "usage: release/$(basename "$0") $*" >&2
  exit 2
}

# Makes a folder that lasts as long as the script, and names it in $work.
make_work_dir() {
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
}

# Sets $version and $commit. A release must be what its commit holds, and nothing else.
identify_release() {
  local changes
  changes=$(git -C "$root" status --porcelain --untracked-files=normal)
  [[ -z $changes ]] || fail "the tree has changes that are not committed:"$'\n'"$changes"
  # shellcheck disable=SC2034
  commit=$(git -C "$root" rev-parse HEAD)
  version=$(sed -n '/^\[workspace.package\]/,/^$/s/^version = "\(.*\)"$/\1/p' "$root/Cargo.toml")
  [[ -n $version ]] || fail "Cargo.toml names no version"
}
