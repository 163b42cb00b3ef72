<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0f" complete_cpuset="0x1f">
    <object type="Package" os_index="7" cpuset="0x0a">
      <object type="NUMANode" os_index="2" cpuset="0x0a" gp_index="12" local_memory="2147483648"/>
      <object type="NUMANode" os_index="5" cpuset="0x0a" gp_index="15" subtype="CXL-DRAM" local_memory="4294967296"/>
      <object type="L3Cache" os_index="1" cpuset="0x0a" depth="3">
        <object type="Core" os_index="0" cpuset="0x0a">
          <object type="PU" os_index="1" cpuset="0x02"/>
          <object type="PU" os_index="3" cpuset="0x08"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-83]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:80:01.0" pci_type="0604 [8086:2030] [0000:0000] 04">
          <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00">
            <object type="OSDev" name="ib0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3"/>
          </object>
        </object>
      </object>
      <object type="OSDev" name="pmem0" osdev_type="0"/>
    </object>
    <object type="Package" os_index="3" cpuset="0x05">
      <object type="NUMANode" os_index="0" cpuset="0x05" gp_index="10" local_memory="1073741824">
        <page_type size="4096" count="260096"/>
        <page_type size="2097152" count="4"/>
      </object>
      <object type="L3Cache" os_index="0" cpuset="0x05" depth="3">
        <object type="Core" os_index="0" cpuset="0x05">
          <object type="PU" os_index="0" cpuset="0x01"/>
          <object type="PU" os_index="2" cpuset="0x04"/>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="3" kind="5" name="NUMALatency" indexing="os">
    <indexes length="6">2 5 0 </indexes>
    <u64values length="15">10 14 21 15 10 </u64values>
    <u64values length="12">25 22 24 10 </u64values>
  </distances2>
  <cpukind cpuset="0x05" forced_efficiency="0"><info name="FrequencyMaxMHz" value="4900"/></cpukind>
  <cpukind cpuset="0x0a" forced_efficiency="1"><info name="FrequencyMaxMHz" value="5100"/></cpukind>
</topology>
