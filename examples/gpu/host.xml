<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000ffff,0xffffffff" complete_cpuset="0x0000ffff,0xffffffff" allowed_cpuset="0x0000ffff,0xffffffff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003" gp_index="1">
    <object type="Package" os_index="0" cpuset="0x00ffffff" complete_cpuset="0x00ffffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="51">
      <object type="NUMANode" os_index="0" cpuset="0x00ffffff" complete_cpuset="0x00ffffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="52" local_memory="549755813888">
        <page_type size="4096" count="134217728"/>
      </object>
      <object type="L3Cache" cpuset="0x00ffffff" complete_cpuset="0x00ffffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="50" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2"/>
        </object>
        <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4"/>
        </object>
        <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6"/>
        </object>
        <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8"/>
        </object>
        <object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="11">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="10"/>
        </object>
        <object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="13">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="12"/>
        </object>
        <object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="15">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="14"/>
        </object>
        <object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="17">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="16"/>
        </object>
        <object type="Core" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="19">
          <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="18"/>
        </object>
        <object type="Core" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="21">
          <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="20"/>
        </object>
        <object type="Core" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="23">
          <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="22"/>
        </object>
        <object type="Core" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="25">
          <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="24"/>
        </object>
        <object type="Core" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="27">
          <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="26"/>
        </object>
        <object type="Core" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="29">
          <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="28"/>
        </object>
        <object type="Core" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="31">
          <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="30"/>
        </object>
        <object type="Core" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="33">
          <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="32"/>
        </object>
        <object type="Core" os_index="16" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="35">
          <object type="PU" os_index="16" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="34"/>
        </object>
        <object type="Core" os_index="17" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="37">
          <object type="PU" os_index="17" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="36"/>
        </object>
        <object type="Core" os_index="18" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="39">
          <object type="PU" os_index="18" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="38"/>
        </object>
        <object type="Core" os_index="19" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="41">
          <object type="PU" os_index="19" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="40"/>
        </object>
        <object type="Core" os_index="20" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="43">
          <object type="PU" os_index="20" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="42"/>
        </object>
        <object type="Core" os_index="21" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="45">
          <object type="PU" os_index="21" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="44"/>
        </object>
        <object type="Core" os_index="22" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="47">
          <object type="PU" os_index="22" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="46"/>
        </object>
        <object type="Core" os_index="23" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="49">
          <object type="PU" os_index="23" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="48"/>
        </object>
      </object>
      <object type="Bridge" gp_index="1001" bridge_type="0-1" depth="0" bridge_pci="0000:[00-02]">
        <object type="Bridge" gp_index="1002" bridge_type="1-1" depth="1" bridge_pci="0000:[01-01]" pci_busid="0000:00:1c.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="PCIDev" gp_index="1003" pci_busid="0000:01:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="63.015385"/>
        </object>
        <object type="Bridge" gp_index="1004" bridge_type="1-1" depth="1" bridge_pci="0000:[02-02]" pci_busid="0000:00:1d.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="PCIDev" gp_index="1005" pci_busid="0000:02:00.0" pci_type="0200 [8086:1563] [0000:0000] 00" pci_link_speed="63.015385">
            <object type="OSDev" gp_index="1006" name="eno1" osdev_type="2"/>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1007" bridge_type="0-1" depth="0" bridge_pci="0000:[10-15]">
        <object type="Bridge" gp_index="1008" bridge_type="1-1" depth="1" bridge_pci="0000:[11-15]" pci_busid="0000:10:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1009" bridge_type="1-1" depth="2" bridge_pci="0000:[12-15]" pci_busid="0000:11:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1010" bridge_type="1-1" depth="3" bridge_pci="0000:[13-13]" pci_busid="0000:12:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1011" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1012" bridge_type="1-1" depth="3" bridge_pci="0000:[14-14]" pci_busid="0000:12:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1013" pci_busid="0000:14:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1014" name="ib0" osdev_type="2"/>
                <object type="OSDev" gp_index="1015" name="mlx5_0" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1016" bridge_type="1-1" depth="3" bridge_pci="0000:[15-15]" pci_busid="0000:12:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1017" pci_busid="0000:15:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1018" name="ens0" osdev_type="2"/>
                <object type="OSDev" gp_index="1019" name="mlx5_1" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1020" bridge_type="0-1" depth="0" bridge_pci="0000:[20-25]">
        <object type="Bridge" gp_index="1021" bridge_type="1-1" depth="1" bridge_pci="0000:[21-25]" pci_busid="0000:20:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1022" bridge_type="1-1" depth="2" bridge_pci="0000:[22-25]" pci_busid="0000:21:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1023" bridge_type="1-1" depth="3" bridge_pci="0000:[23-23]" pci_busid="0000:22:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1024" pci_busid="0000:23:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1025" bridge_type="1-1" depth="3" bridge_pci="0000:[24-24]" pci_busid="0000:22:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1026" pci_busid="0000:24:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1027" name="ib1" osdev_type="2"/>
                <object type="OSDev" gp_index="1028" name="mlx5_2" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1029" bridge_type="1-1" depth="3" bridge_pci="0000:[25-25]" pci_busid="0000:22:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1030" pci_busid="0000:25:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1031" name="ens1" osdev_type="2"/>
                <object type="OSDev" gp_index="1032" name="mlx5_3" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1033" bridge_type="0-1" depth="0" bridge_pci="0000:[30-35]">
        <object type="Bridge" gp_index="1034" bridge_type="1-1" depth="1" bridge_pci="0000:[31-35]" pci_busid="0000:30:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1035" bridge_type="1-1" depth="2" bridge_pci="0000:[32-35]" pci_busid="0000:31:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1036" bridge_type="1-1" depth="3" bridge_pci="0000:[33-33]" pci_busid="0000:32:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1037" pci_busid="0000:33:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1038" bridge_type="1-1" depth="3" bridge_pci="0000:[34-34]" pci_busid="0000:32:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1039" pci_busid="0000:34:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1040" name="ib2" osdev_type="2"/>
                <object type="OSDev" gp_index="1041" name="mlx5_4" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1042" bridge_type="1-1" depth="3" bridge_pci="0000:[35-35]" pci_busid="0000:32:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1043" pci_busid="0000:35:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1044" name="ens2" osdev_type="2"/>
                <object type="OSDev" gp_index="1045" name="mlx5_5" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1046" bridge_type="0-1" depth="0" bridge_pci="0000:[40-45]">
        <object type="Bridge" gp_index="1047" bridge_type="1-1" depth="1" bridge_pci="0000:[41-45]" pci_busid="0000:40:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1048" bridge_type="1-1" depth="2" bridge_pci="0000:[42-45]" pci_busid="0000:41:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1049" bridge_type="1-1" depth="3" bridge_pci="0000:[43-43]" pci_busid="0000:42:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1050" pci_busid="0000:43:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1051" bridge_type="1-1" depth="3" bridge_pci="0000:[44-44]" pci_busid="0000:42:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1052" pci_busid="0000:44:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1053" name="ib3" osdev_type="2"/>
                <object type="OSDev" gp_index="1054" name="mlx5_6" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1055" bridge_type="1-1" depth="3" bridge_pci="0000:[45-45]" pci_busid="0000:42:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1056" pci_busid="0000:45:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1057" name="ens3" osdev_type="2"/>
                <object type="OSDev" gp_index="1058" name="mlx5_7" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000ffff,0xff000000" complete_cpuset="0x0000ffff,0xff000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="102">
      <object type="NUMANode" os_index="1" cpuset="0x0000ffff,0xff000000" complete_cpuset="0x0000ffff,0xff000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="103" local_memory="549755813888">
        <page_type size="4096" count="134217728"/>
      </object>
      <object type="L3Cache" cpuset="0x0000ffff,0xff000000" complete_cpuset="0x0000ffff,0xff000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="101" cache_size="16777216" depth="3" cache_linesize="64" cache_associativity="0" cache_type="0">
        <object type="Core" os_index="24" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="54">
          <object type="PU" os_index="24" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="53"/>
        </object>
        <object type="Core" os_index="25" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="56">
          <object type="PU" os_index="25" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="55"/>
        </object>
        <object type="Core" os_index="26" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="58">
          <object type="PU" os_index="26" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="57"/>
        </object>
        <object type="Core" os_index="27" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="60">
          <object type="PU" os_index="27" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="59"/>
        </object>
        <object type="Core" os_index="28" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="62">
          <object type="PU" os_index="28" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="61"/>
        </object>
        <object type="Core" os_index="29" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="64">
          <object type="PU" os_index="29" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="63"/>
        </object>
        <object type="Core" os_index="30" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="66">
          <object type="PU" os_index="30" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="65"/>
        </object>
        <object type="Core" os_index="31" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="68">
          <object type="PU" os_index="31" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="67"/>
        </object>
        <object type="Core" os_index="32" cpuset="0x00000001,0x0" complete_cpuset="0x00000001,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="70">
          <object type="PU" os_index="32" cpuset="0x00000001,0x0" complete_cpuset="0x00000001,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="69"/>
        </object>
        <object type="Core" os_index="33" cpuset="0x00000002,0x0" complete_cpuset="0x00000002,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="72">
          <object type="PU" os_index="33" cpuset="0x00000002,0x0" complete_cpuset="0x00000002,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="71"/>
        </object>
        <object type="Core" os_index="34" cpuset="0x00000004,0x0" complete_cpuset="0x00000004,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="74">
          <object type="PU" os_index="34" cpuset="0x00000004,0x0" complete_cpuset="0x00000004,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="73"/>
        </object>
        <object type="Core" os_index="35" cpuset="0x00000008,0x0" complete_cpuset="0x00000008,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="76">
          <object type="PU" os_index="35" cpuset="0x00000008,0x0" complete_cpuset="0x00000008,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="75"/>
        </object>
        <object type="Core" os_index="36" cpuset="0x00000010,0x0" complete_cpuset="0x00000010,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="78">
          <object type="PU" os_index="36" cpuset="0x00000010,0x0" complete_cpuset="0x00000010,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="77"/>
        </object>
        <object type="Core" os_index="37" cpuset="0x00000020,0x0" complete_cpuset="0x00000020,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="80">
          <object type="PU" os_index="37" cpuset="0x00000020,0x0" complete_cpuset="0x00000020,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="79"/>
        </object>
        <object type="Core" os_index="38" cpuset="0x00000040,0x0" complete_cpuset="0x00000040,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="82">
          <object type="PU" os_index="38" cpuset="0x00000040,0x0" complete_cpuset="0x00000040,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="81"/>
        </object>
        <object type="Core" os_index="39" cpuset="0x00000080,0x0" complete_cpuset="0x00000080,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="84">
          <object type="PU" os_index="39" cpuset="0x00000080,0x0" complete_cpuset="0x00000080,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="83"/>
        </object>
        <object type="Core" os_index="40" cpuset="0x00000100,0x0" complete_cpuset="0x00000100,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="86">
          <object type="PU" os_index="40" cpuset="0x00000100,0x0" complete_cpuset="0x00000100,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="85"/>
        </object>
        <object type="Core" os_index="41" cpuset="0x00000200,0x0" complete_cpuset="0x00000200,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="88">
          <object type="PU" os_index="41" cpuset="0x00000200,0x0" complete_cpuset="0x00000200,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="87"/>
        </object>
        <object type="Core" os_index="42" cpuset="0x00000400,0x0" complete_cpuset="0x00000400,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="90">
          <object type="PU" os_index="42" cpuset="0x00000400,0x0" complete_cpuset="0x00000400,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="89"/>
        </object>
        <object type="Core" os_index="43" cpuset="0x00000800,0x0" complete_cpuset="0x00000800,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="92">
          <object type="PU" os_index="43" cpuset="0x00000800,0x0" complete_cpuset="0x00000800,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="91"/>
        </object>
        <object type="Core" os_index="44" cpuset="0x00001000,0x0" complete_cpuset="0x00001000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="94">
          <object type="PU" os_index="44" cpuset="0x00001000,0x0" complete_cpuset="0x00001000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="93"/>
        </object>
        <object type="Core" os_index="45" cpuset="0x00002000,0x0" complete_cpuset="0x00002000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="96">
          <object type="PU" os_index="45" cpuset="0x00002000,0x0" complete_cpuset="0x00002000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="95"/>
        </object>
        <object type="Core" os_index="46" cpuset="0x00004000,0x0" complete_cpuset="0x00004000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="98">
          <object type="PU" os_index="46" cpuset="0x00004000,0x0" complete_cpuset="0x00004000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="97"/>
        </object>
        <object type="Core" os_index="47" cpuset="0x00008000,0x0" complete_cpuset="0x00008000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="100">
          <object type="PU" os_index="47" cpuset="0x00008000,0x0" complete_cpuset="0x00008000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="99"/>
        </object>
      </object>
      <object type="Bridge" gp_index="1059" bridge_type="0-1" depth="0" bridge_pci="0000:[90-95]">
        <object type="Bridge" gp_index="1060" bridge_type="1-1" depth="1" bridge_pci="0000:[91-95]" pci_busid="0000:90:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1061" bridge_type="1-1" depth="2" bridge_pci="0000:[92-95]" pci_busid="0000:91:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1062" bridge_type="1-1" depth="3" bridge_pci="0000:[93-93]" pci_busid="0000:92:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1063" pci_busid="0000:93:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1064" bridge_type="1-1" depth="3" bridge_pci="0000:[94-94]" pci_busid="0000:92:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1065" pci_busid="0000:94:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1066" name="ib4" osdev_type="2"/>
                <object type="OSDev" gp_index="1067" name="mlx5_8" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1068" bridge_type="1-1" depth="3" bridge_pci="0000:[95-95]" pci_busid="0000:92:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1069" pci_busid="0000:95:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1070" name="ens4" osdev_type="2"/>
                <object type="OSDev" gp_index="1071" name="mlx5_9" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1072" bridge_type="0-1" depth="0" bridge_pci="0000:[a0-a5]">
        <object type="Bridge" gp_index="1073" bridge_type="1-1" depth="1" bridge_pci="0000:[a1-a5]" pci_busid="0000:a0:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1074" bridge_type="1-1" depth="2" bridge_pci="0000:[a2-a5]" pci_busid="0000:a1:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1075" bridge_type="1-1" depth="3" bridge_pci="0000:[a3-a3]" pci_busid="0000:a2:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1076" pci_busid="0000:a3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1077" bridge_type="1-1" depth="3" bridge_pci="0000:[a4-a4]" pci_busid="0000:a2:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1078" pci_busid="0000:a4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1079" name="ib5" osdev_type="2"/>
                <object type="OSDev" gp_index="1080" name="mlx5_10" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1081" bridge_type="1-1" depth="3" bridge_pci="0000:[a5-a5]" pci_busid="0000:a2:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1082" pci_busid="0000:a5:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1083" name="ens5" osdev_type="2"/>
                <object type="OSDev" gp_index="1084" name="mlx5_11" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1085" bridge_type="0-1" depth="0" bridge_pci="0000:[b0-b5]">
        <object type="Bridge" gp_index="1086" bridge_type="1-1" depth="1" bridge_pci="0000:[b1-b5]" pci_busid="0000:b0:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1087" bridge_type="1-1" depth="2" bridge_pci="0000:[b2-b5]" pci_busid="0000:b1:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1088" bridge_type="1-1" depth="3" bridge_pci="0000:[b3-b3]" pci_busid="0000:b2:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1089" pci_busid="0000:b3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1090" bridge_type="1-1" depth="3" bridge_pci="0000:[b4-b4]" pci_busid="0000:b2:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1091" pci_busid="0000:b4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1092" name="ib6" osdev_type="2"/>
                <object type="OSDev" gp_index="1093" name="mlx5_12" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1094" bridge_type="1-1" depth="3" bridge_pci="0000:[b5-b5]" pci_busid="0000:b2:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1095" pci_busid="0000:b5:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1096" name="ens6" osdev_type="2"/>
                <object type="OSDev" gp_index="1097" name="mlx5_13" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="1098" bridge_type="0-1" depth="0" bridge_pci="0000:[c0-c5]">
        <object type="Bridge" gp_index="1099" bridge_type="1-1" depth="1" bridge_pci="0000:[c1-c5]" pci_busid="0000:c0:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
          <object type="Bridge" gp_index="1100" bridge_type="1-1" depth="2" bridge_pci="0000:[c2-c5]" pci_busid="0000:c1:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
            <object type="Bridge" gp_index="1101" bridge_type="1-1" depth="3" bridge_pci="0000:[c3-c3]" pci_busid="0000:c2:00.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1102" pci_busid="0000:c3:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63.015385"/>
            </object>
            <object type="Bridge" gp_index="1103" bridge_type="1-1" depth="3" bridge_pci="0000:[c4-c4]" pci_busid="0000:c2:01.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1104" pci_busid="0000:c4:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1105" name="ib7" osdev_type="2"/>
                <object type="OSDev" gp_index="1106" name="mlx5_14" osdev_type="3"/>
              </object>
            </object>
            <object type="Bridge" gp_index="1107" bridge_type="1-1" depth="3" bridge_pci="0000:[c5-c5]" pci_busid="0000:c2:02.0" pci_type="0604 [1000:c030] [0000:0000] b0" pci_link_speed="63.015385">
              <object type="PCIDev" gp_index="1108" pci_busid="0000:c5:00.0" pci_type="0200 [15b3:1021] [0000:0000] 00" pci_link_speed="63.015385">
                <object type="OSDev" gp_index="1109" name="ens7" osdev_type="2"/>
                <object type="OSDev" gp_index="1110" name="mlx5_15" osdev_type="3"/>
              </object>
            </object>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes>
    <u64values length="12">10 21 21 10 </u64values>
  </distances2>
</topology>
