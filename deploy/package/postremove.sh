#!/bin/sh
# The ledger stays: `berth reset` needs it to undo what berth has changed.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
