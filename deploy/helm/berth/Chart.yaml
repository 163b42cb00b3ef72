apiVersion: v2
name: berth
description: Gives pods exclusive CPUs, memory and devices that lie close together
type: application
version: 0.1.0
appVersion: v0.1.0
keywords: [numa, nri, cpu-pinning, topology]
