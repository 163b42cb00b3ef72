#!/bin/sh
# The daemon is never started or enabled here, but one that runs is replaced.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	systemctl try-restart berth.service || true
fi
