<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc.dtd">
<topology>
  <object type="Machine" os_index="0" cpuset="0x7" complete_cpuset="0x7" online_cpuset="0x3">
    <distances nbobjs="2" relative_depth="1" latency_base="10.000000">
      <latency value="1.000000"/><latency value="2.100000"/>
      <latency value="2.200000"/><latency value="1.000000"/>
    </distances>
    <object type="NUMANode" os_index="1" cpuset="0x1" local_memory="8192">
      <object type="Socket" os_index="0" cpuset="0x1">
        <object type="Cache" depth="3" cpuset="0x1">
          <object type="Cache" depth="2" cpuset="0x1">
            <object type="Core" cpuset="0x1"><object type="PU" os_index="0" cpuset="0x1"/></object>
          </object>
        </object>
      </object>
    </object>
    <object type="NUMANode" os_index="0" cpuset="0x6" local_memory="16384">
      <object type="Socket" os_index="1" cpuset="0x6">
        <object type="Core" cpuset="0x6">
          <object type="PU" os_index="1" cpuset="0x2"/>
          <object type="PU" os_index="2" cpuset="0x4"/>
        </object>
      </object>
    </object>
  </object>
</topology>
