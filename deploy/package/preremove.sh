#!/bin/sh
# Unless this is an upgrade, dpkg passes "remove" and rpm passes 0.
if { [ "$1" = remove ] || [ "$1" = 0 ]; } && [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl disable --now berth.service || true
fi
