<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xffffffff,0xffffffff" complete_cpuset="0xffffffff,0xffffffff" allowed_cpuset="0xffffffff,0xffffffff" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_nodeset="0x00000003" gp_index="1">
    <info name="Backend" value="Linux"/>
    <info name="hwlocVersion" value="2.9.0"/>
    <info name="ProcessName" value="lstopo-no-graphics"/>
    <object type="Package" os_index="0" cpuset="0x0000ffff,0x0000ffff" complete_cpuset="0x0000ffff,0x0000ffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3">
      <info name="CPUModel" value="Sample"/>
      <object type="NUMANode" os_index="0" cpuset="0x0000ffff,0x0000ffff" complete_cpuset="0x0000ffff,0x0000ffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="134" local_memory="137438953472">
        <page_type size="4096" count="29097984"/>
        <page_type size="2097152" count="512"/>
        <page_type size="1073741824" count="16"/>
      </object>
      <object type="L3Cache" os_index="0" cpuset="0x0000ffff,0x0000ffff" complete_cpuset="0x0000ffff,0x0000ffff" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6" cache_size="16777216" depth="3" cache_linesize="0" cache_associativity="0" cache_type="0">
        <object type="L1Cache" os_index="0" cpuset="0x00000001,0x00000001" complete_cpuset="0x00000001,0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="0" cpuset="0x00000001,0x00000001" complete_cpuset="0x00000001,0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2">
            <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4"/>
            <object type="PU" os_index="32" cpuset="0x00000001,0x0" complete_cpuset="0x00000001,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="102"/>
          </object>
        </object>
        <object type="L1Cache" os_index="1" cpuset="0x00000002,0x00000002" complete_cpuset="0x00000002,0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="9" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="1" cpuset="0x00000002,0x00000002" complete_cpuset="0x00000002,0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7">
            <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="8"/>
            <object type="PU" os_index="33" cpuset="0x00000002,0x0" complete_cpuset="0x00000002,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="103"/>
          </object>
        </object>
        <object type="L1Cache" os_index="2" cpuset="0x00000004,0x00000004" complete_cpuset="0x00000004,0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="12" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="2" cpuset="0x00000004,0x00000004" complete_cpuset="0x00000004,0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="10">
            <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="11"/>
            <object type="PU" os_index="34" cpuset="0x00000004,0x0" complete_cpuset="0x00000004,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="104"/>
          </object>
        </object>
        <object type="L1Cache" os_index="3" cpuset="0x00000008,0x00000008" complete_cpuset="0x00000008,0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="15" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="3" cpuset="0x00000008,0x00000008" complete_cpuset="0x00000008,0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="13">
            <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="14"/>
            <object type="PU" os_index="35" cpuset="0x00000008,0x0" complete_cpuset="0x00000008,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="105"/>
          </object>
        </object>
        <object type="L1Cache" os_index="4" cpuset="0x00000010,0x00000010" complete_cpuset="0x00000010,0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="18" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="4" cpuset="0x00000010,0x00000010" complete_cpuset="0x00000010,0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="16">
            <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="17"/>
            <object type="PU" os_index="36" cpuset="0x00000010,0x0" complete_cpuset="0x00000010,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="106"/>
          </object>
        </object>
        <object type="L1Cache" os_index="5" cpuset="0x00000020,0x00000020" complete_cpuset="0x00000020,0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="21" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="5" cpuset="0x00000020,0x00000020" complete_cpuset="0x00000020,0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="19">
            <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="20"/>
            <object type="PU" os_index="37" cpuset="0x00000020,0x0" complete_cpuset="0x00000020,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="107"/>
          </object>
        </object>
        <object type="L1Cache" os_index="6" cpuset="0x00000040,0x00000040" complete_cpuset="0x00000040,0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="24" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="6" cpuset="0x00000040,0x00000040" complete_cpuset="0x00000040,0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="22">
            <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="23"/>
            <object type="PU" os_index="38" cpuset="0x00000040,0x0" complete_cpuset="0x00000040,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="108"/>
          </object>
        </object>
        <object type="L1Cache" os_index="7" cpuset="0x00000080,0x00000080" complete_cpuset="0x00000080,0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="27" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="7" cpuset="0x00000080,0x00000080" complete_cpuset="0x00000080,0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="25">
            <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="26"/>
            <object type="PU" os_index="39" cpuset="0x00000080,0x0" complete_cpuset="0x00000080,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="109"/>
          </object>
        </object>
        <object type="L1Cache" os_index="8" cpuset="0x00000100,0x00000100" complete_cpuset="0x00000100,0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="30" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="8" cpuset="0x00000100,0x00000100" complete_cpuset="0x00000100,0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="28">
            <object type="PU" os_index="8" cpuset="0x00000100" complete_cpuset="0x00000100" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="29"/>
            <object type="PU" os_index="40" cpuset="0x00000100,0x0" complete_cpuset="0x00000100,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="110"/>
          </object>
        </object>
        <object type="L1Cache" os_index="9" cpuset="0x00000200,0x00000200" complete_cpuset="0x00000200,0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="33" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="9" cpuset="0x00000200,0x00000200" complete_cpuset="0x00000200,0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="31">
            <object type="PU" os_index="9" cpuset="0x00000200" complete_cpuset="0x00000200" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="32"/>
            <object type="PU" os_index="41" cpuset="0x00000200,0x0" complete_cpuset="0x00000200,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="111"/>
          </object>
        </object>
        <object type="L1Cache" os_index="10" cpuset="0x00000400,0x00000400" complete_cpuset="0x00000400,0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="36" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="10" cpuset="0x00000400,0x00000400" complete_cpuset="0x00000400,0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="34">
            <object type="PU" os_index="10" cpuset="0x00000400" complete_cpuset="0x00000400" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="35"/>
            <object type="PU" os_index="42" cpuset="0x00000400,0x0" complete_cpuset="0x00000400,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="112"/>
          </object>
        </object>
        <object type="L1Cache" os_index="11" cpuset="0x00000800,0x00000800" complete_cpuset="0x00000800,0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="39" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="11" cpuset="0x00000800,0x00000800" complete_cpuset="0x00000800,0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="37">
            <object type="PU" os_index="11" cpuset="0x00000800" complete_cpuset="0x00000800" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="38"/>
            <object type="PU" os_index="43" cpuset="0x00000800,0x0" complete_cpuset="0x00000800,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="113"/>
          </object>
        </object>
        <object type="L1Cache" os_index="12" cpuset="0x00001000,0x00001000" complete_cpuset="0x00001000,0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="42" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="12" cpuset="0x00001000,0x00001000" complete_cpuset="0x00001000,0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="40">
            <object type="PU" os_index="12" cpuset="0x00001000" complete_cpuset="0x00001000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="41"/>
            <object type="PU" os_index="44" cpuset="0x00001000,0x0" complete_cpuset="0x00001000,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="114"/>
          </object>
        </object>
        <object type="L1Cache" os_index="13" cpuset="0x00002000,0x00002000" complete_cpuset="0x00002000,0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="45" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="13" cpuset="0x00002000,0x00002000" complete_cpuset="0x00002000,0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="43">
            <object type="PU" os_index="13" cpuset="0x00002000" complete_cpuset="0x00002000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="44"/>
            <object type="PU" os_index="45" cpuset="0x00002000,0x0" complete_cpuset="0x00002000,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="115"/>
          </object>
        </object>
        <object type="L1Cache" os_index="14" cpuset="0x00004000,0x00004000" complete_cpuset="0x00004000,0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="48" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="14" cpuset="0x00004000,0x00004000" complete_cpuset="0x00004000,0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="46">
            <object type="PU" os_index="14" cpuset="0x00004000" complete_cpuset="0x00004000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="47"/>
            <object type="PU" os_index="46" cpuset="0x00004000,0x0" complete_cpuset="0x00004000,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="116"/>
          </object>
        </object>
        <object type="L1Cache" os_index="15" cpuset="0x00008000,0x00008000" complete_cpuset="0x00008000,0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="51" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="15" cpuset="0x00008000,0x00008000" complete_cpuset="0x00008000,0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="49">
            <object type="PU" os_index="15" cpuset="0x00008000" complete_cpuset="0x00008000" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="50"/>
            <object type="PU" os_index="47" cpuset="0x00008000,0x0" complete_cpuset="0x00008000,0x0" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="117"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xffff0000,0xffff0000" complete_cpuset="0xffff0000,0xffff0000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="53">
      <info name="CPUModel" value="Sample"/>
      <object type="NUMANode" os_index="1" cpuset="0xffff0000,0xffff0000" complete_cpuset="0xffff0000,0xffff0000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="135" local_memory="137438953472">
        <page_type size="4096" count="29097984"/>
        <page_type size="2097152" count="512"/>
        <page_type size="1073741824" count="16"/>
      </object>
      <object type="L3Cache" os_index="1" cpuset="0xffff0000,0xffff0000" complete_cpuset="0xffff0000,0xffff0000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="56" cache_size="16777216" depth="3" cache_linesize="0" cache_associativity="0" cache_type="0">
        <object type="L1Cache" os_index="16" cpuset="0x00010000,0x00010000" complete_cpuset="0x00010000,0x00010000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="55" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="0" cpuset="0x00010000,0x00010000" complete_cpuset="0x00010000,0x00010000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="52">
            <object type="PU" os_index="16" cpuset="0x00010000" complete_cpuset="0x00010000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="54"/>
            <object type="PU" os_index="48" cpuset="0x00010000,0x0" complete_cpuset="0x00010000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="118"/>
          </object>
        </object>
        <object type="L1Cache" os_index="17" cpuset="0x00020000,0x00020000" complete_cpuset="0x00020000,0x00020000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="59" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="1" cpuset="0x00020000,0x00020000" complete_cpuset="0x00020000,0x00020000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="57">
            <object type="PU" os_index="17" cpuset="0x00020000" complete_cpuset="0x00020000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="58"/>
            <object type="PU" os_index="49" cpuset="0x00020000,0x0" complete_cpuset="0x00020000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="119"/>
          </object>
        </object>
        <object type="L1Cache" os_index="18" cpuset="0x00040000,0x00040000" complete_cpuset="0x00040000,0x00040000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="62" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="2" cpuset="0x00040000,0x00040000" complete_cpuset="0x00040000,0x00040000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="60">
            <object type="PU" os_index="18" cpuset="0x00040000" complete_cpuset="0x00040000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="61"/>
            <object type="PU" os_index="50" cpuset="0x00040000,0x0" complete_cpuset="0x00040000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="120"/>
          </object>
        </object>
        <object type="L1Cache" os_index="19" cpuset="0x00080000,0x00080000" complete_cpuset="0x00080000,0x00080000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="65" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="3" cpuset="0x00080000,0x00080000" complete_cpuset="0x00080000,0x00080000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="63">
            <object type="PU" os_index="19" cpuset="0x00080000" complete_cpuset="0x00080000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="64"/>
            <object type="PU" os_index="51" cpuset="0x00080000,0x0" complete_cpuset="0x00080000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="121"/>
          </object>
        </object>
        <object type="L1Cache" os_index="20" cpuset="0x00100000,0x00100000" complete_cpuset="0x00100000,0x00100000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="68" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="4" cpuset="0x00100000,0x00100000" complete_cpuset="0x00100000,0x00100000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="66">
            <object type="PU" os_index="20" cpuset="0x00100000" complete_cpuset="0x00100000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="67"/>
            <object type="PU" os_index="52" cpuset="0x00100000,0x0" complete_cpuset="0x00100000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="122"/>
          </object>
        </object>
        <object type="L1Cache" os_index="21" cpuset="0x00200000,0x00200000" complete_cpuset="0x00200000,0x00200000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="71" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="5" cpuset="0x00200000,0x00200000" complete_cpuset="0x00200000,0x00200000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="69">
            <object type="PU" os_index="21" cpuset="0x00200000" complete_cpuset="0x00200000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="70"/>
            <object type="PU" os_index="53" cpuset="0x00200000,0x0" complete_cpuset="0x00200000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="123"/>
          </object>
        </object>
        <object type="L1Cache" os_index="22" cpuset="0x00400000,0x00400000" complete_cpuset="0x00400000,0x00400000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="74" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="6" cpuset="0x00400000,0x00400000" complete_cpuset="0x00400000,0x00400000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="72">
            <object type="PU" os_index="22" cpuset="0x00400000" complete_cpuset="0x00400000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="73"/>
            <object type="PU" os_index="54" cpuset="0x00400000,0x0" complete_cpuset="0x00400000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="124"/>
          </object>
        </object>
        <object type="L1Cache" os_index="23" cpuset="0x00800000,0x00800000" complete_cpuset="0x00800000,0x00800000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="77" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="7" cpuset="0x00800000,0x00800000" complete_cpuset="0x00800000,0x00800000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="75">
            <object type="PU" os_index="23" cpuset="0x00800000" complete_cpuset="0x00800000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="76"/>
            <object type="PU" os_index="55" cpuset="0x00800000,0x0" complete_cpuset="0x00800000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="125"/>
          </object>
        </object>
        <object type="L1Cache" os_index="24" cpuset="0x01000000,0x01000000" complete_cpuset="0x01000000,0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="80" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="8" cpuset="0x01000000,0x01000000" complete_cpuset="0x01000000,0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="78">
            <object type="PU" os_index="24" cpuset="0x01000000" complete_cpuset="0x01000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="79"/>
            <object type="PU" os_index="56" cpuset="0x01000000,0x0" complete_cpuset="0x01000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="126"/>
          </object>
        </object>
        <object type="L1Cache" os_index="25" cpuset="0x02000000,0x02000000" complete_cpuset="0x02000000,0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="83" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="9" cpuset="0x02000000,0x02000000" complete_cpuset="0x02000000,0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="81">
            <object type="PU" os_index="25" cpuset="0x02000000" complete_cpuset="0x02000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="82"/>
            <object type="PU" os_index="57" cpuset="0x02000000,0x0" complete_cpuset="0x02000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="127"/>
          </object>
        </object>
        <object type="L1Cache" os_index="26" cpuset="0x04000000,0x04000000" complete_cpuset="0x04000000,0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="86" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="10" cpuset="0x04000000,0x04000000" complete_cpuset="0x04000000,0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="84">
            <object type="PU" os_index="26" cpuset="0x04000000" complete_cpuset="0x04000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="85"/>
            <object type="PU" os_index="58" cpuset="0x04000000,0x0" complete_cpuset="0x04000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="128"/>
          </object>
        </object>
        <object type="L1Cache" os_index="27" cpuset="0x08000000,0x08000000" complete_cpuset="0x08000000,0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="89" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="11" cpuset="0x08000000,0x08000000" complete_cpuset="0x08000000,0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="87">
            <object type="PU" os_index="27" cpuset="0x08000000" complete_cpuset="0x08000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="88"/>
            <object type="PU" os_index="59" cpuset="0x08000000,0x0" complete_cpuset="0x08000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="129"/>
          </object>
        </object>
        <object type="L1Cache" os_index="28" cpuset="0x10000000,0x10000000" complete_cpuset="0x10000000,0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="92" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="12" cpuset="0x10000000,0x10000000" complete_cpuset="0x10000000,0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="90">
            <object type="PU" os_index="28" cpuset="0x10000000" complete_cpuset="0x10000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="91"/>
            <object type="PU" os_index="60" cpuset="0x10000000,0x0" complete_cpuset="0x10000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="130"/>
          </object>
        </object>
        <object type="L1Cache" os_index="29" cpuset="0x20000000,0x20000000" complete_cpuset="0x20000000,0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="95" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="13" cpuset="0x20000000,0x20000000" complete_cpuset="0x20000000,0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="93">
            <object type="PU" os_index="29" cpuset="0x20000000" complete_cpuset="0x20000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="94"/>
            <object type="PU" os_index="61" cpuset="0x20000000,0x0" complete_cpuset="0x20000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="131"/>
          </object>
        </object>
        <object type="L1Cache" os_index="30" cpuset="0x40000000,0x40000000" complete_cpuset="0x40000000,0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="98" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="14" cpuset="0x40000000,0x40000000" complete_cpuset="0x40000000,0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="96">
            <object type="PU" os_index="30" cpuset="0x40000000" complete_cpuset="0x40000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="97"/>
            <object type="PU" os_index="62" cpuset="0x40000000,0x0" complete_cpuset="0x40000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="132"/>
          </object>
        </object>
        <object type="L1Cache" os_index="31" cpuset="0x80000000,0x80000000" complete_cpuset="0x80000000,0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="101" cache_size="32768" depth="1" cache_linesize="0" cache_associativity="0" cache_type="1">
          <object type="Core" os_index="15" cpuset="0x80000000,0x80000000" complete_cpuset="0x80000000,0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="99">
            <object type="PU" os_index="31" cpuset="0x80000000" complete_cpuset="0x80000000" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="100"/>
            <object type="PU" os_index="63" cpuset="0x80000000,0x0" complete_cpuset="0x80000000,0x0" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="133"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes length="4">0 1 </indexes>
    <u64values length="12">10 21 21 10 </u64values>
  </distances2>
  <support name="discovery.pu"/>
  <support name="discovery.numa"/>
  <support name="discovery.numa_memory"/>
  <support name="discovery.disallowed_pu"/>
  <support name="discovery.disallowed_numa"/>
  <support name="custom.exported_support"/>
</topology>
