# shellcheck shell=sh
# Prints each line of the files that berth reads, after the file's name and a tab.
root=${1:-}
cpus=$root/sys/devices/system/cpu nodes=$root/sys/devices/system/node

label() {
	while IFS= read -r line || [ -n "$line" ]; do
		printf '%s\t%s\n' "${1#"$root"/}" "$line"
	done
}

show() {
	for file; do
		# shellcheck disable=SC2094 # label only reads
		[ ! -f "$file" ] || label "$file" <"$file"
	done 2>/dev/null
}

# A shell reads a byte at a time, and newer kernels then say that these lists are empty.
for file in "$cpus"/cpu[0-9]*/topology/thread_siblings_list "$cpus"/cpu[0-9]*/topology/core_siblings_list "$nodes"/node*/cpulist; do
	[ -f "$file" ] || continue
	list=$(cat "$file") || exit
	printf '%s\t%s\n' "${file#"$root"/}" "$list"
done
show "$cpus"/online "$cpus"/present "$cpus"/isolated "$root"/sys/devices/cpu_*/cpus "$root"/proc/meminfo
for name in online topology/physical_package_id cpu_capacity cpufreq/cpuinfo_max_freq; do
	show "$cpus"/cpu[0-9]*/"$name"
done
for name in level type id shared_cpu_list; do
	show "$cpus"/cpu[0-9]*/cache/index[2-5]/"$name"
done
show "$nodes"/node*/meminfo "$nodes"/node*/distance "$nodes"/node*/hugepages/*/nr_hugepages
show "$root"/sys/kernel/mm/hugepages/*/nr_hugepages "$root"/sys/bus/pci/devices/*/numa_node "$root"/proc/driver/nvidia/gpus/*/information
show "$root"/kubelet/cpu_manager_state "$root"/kubelet/memory_manager_state "$root"/kubelet/device-plugins/kubelet_internal_checkpoint
printf 'end\t\n'
