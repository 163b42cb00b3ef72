# shellcheck shell=sh
# Prints each line of the files that berth reads, after the file's name and a tab. It
# uses only what every POSIX shell has built in.
show() {
	for file; do
		[ -f "$file" ] || continue
		while IFS= read -r line || [ -n "$line" ]; do
			printf '%s\t%s\n' "${file#"$root"/}" "$line"
		done <"$file"
	done 2>/dev/null
}
root=${1:-}
cpus=$root/sys/devices/system/cpu nodes=$root/sys/devices/system/node
show "$cpus"/online "$cpus"/present "$cpus"/isolated "$root"/sys/devices/cpu_*/cpus "$root"/proc/meminfo
for name in online topology/thread_siblings_list topology/core_siblings_list topology/physical_package_id cpu_capacity cpufreq/cpuinfo_max_freq; do
	show "$cpus"/cpu[0-9]*/"$name"
done
for name in level type id shared_cpu_list; do
	show "$cpus"/cpu[0-9]*/cache/index[2-5]/"$name"
done
show "$nodes"/node*/cpulist "$nodes"/node*/meminfo "$nodes"/node*/distance "$nodes"/node*/hugepages/*/nr_hugepages
show "$root"/sys/kernel/mm/hugepages/*/nr_hugepages "$root"/sys/bus/pci/devices/*/numa_node "$root"/proc/driver/nvidia/gpus/*/information
show "$root"/kubelet/cpu_manager_state "$root"/kubelet/memory_manager_state "$root"/kubelet/device-plugins/kubelet_internal_checkpoint
printf 'end\t\n'
