#!/usr/bin/env bash
# Installs the linters, moto, Kubernetes and OpenTofu from conda-forge, once, and prints their bin directory.
set -euo pipefail

cache=${XDG_CACHE_HOME:-$HOME/.cache}/holdfast

# Takes a directory's name in the cache, and the packages that it must have.
provide() {
	local prefix=$cache/$1
	shift
	[[ $(cat "$prefix/installed" 2>/dev/null) != "$*" ]] || return 0
	if ! command -v micromamba >/dev/null; then
		echo "micromamba is needed to install the test tools: https://mamba.readthedocs.io" >&2
		exit 1
	fi
	micromamba create --yes --override-channels -c conda-forge --prefix "$prefix" "$@" >/dev/null
	echo "$*" >"$prefix/installed"
}

mkdir -p "$cache"
exec 9>"$cache/tools.lock"
flock 9
provide tools kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 \
	moto=5.1.22 flask flask-cors golangci-lint=2.12.2 actionlint ruff mypy
provide opentofu opentofu=1.11 terraform-provider-aws=6.46.0
# The package lists the provider under Terraform's registry alone, and OpenTofu follows no link to another.
plugins=$cache/opentofu/plugins
[[ -d $plugins/registry.opentofu.org ]] || cp -al "$plugins/registry.terraform.io" "$plugins/registry.opentofu.org"
# Its libraries conflict with moto's.
provide cfn-lint cfn-lint=1.47.1 python=3.12
# The package's own command imports a module that it lacks.
install -m 0755 /dev/stdin "$cache/cfn-lint/command" <<-END
	#!/bin/sh
	exec "$cache/cfn-lint/bin/python" -c 'import sys, cfnlint.runner; sys.exit(cfnlint.runner.main())' "\$@"
END
mv "$cache/cfn-lint/command" "$cache/tools/bin/cfn-lint"
echo "$cache/tools/bin"
