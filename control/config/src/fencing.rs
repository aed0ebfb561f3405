//! What counts as fencing: a device that cuts a machine's power without that machine's help.

use std::collections::BTreeMap;

use crate::document::Node;
use crate::error::ConfigError;
use crate::site::is_word;

/// Agents for management controllers, power switches, hypervisors and clouds, without their `fence_`. A name also stands
/// for those that continue it after `_` or with a digit. All others are refused, since many only ask the machine to stop,
/// or cut off storage that DRBD does not use.
#[rustfmt::skip]
const POWER_AGENTS: &[&str] = &[
    "aliyun", "alom", "amt", "apc", "aws", "azure_arm", "bladecenter", "cisco_ucs", "cyberpower_ssh", "drac", "eaton",
    "emerson", "eps", "gce", "hpblade", "ibm_powervs", "ibm_vpc", "ibmblade", "ibmz", "idrac", "ilo", "imm",
    "intelmodular", "ipdu", "ipmilan", "ipmilanplus", "ironic", "kubevirt", "ldom", "lindypdu", "lpar", "netio",
    "nutanix_ahv", "openstack", "ovh", "powerman", "pve", "raritan", "redfish", "rhevm", "rsa", "rsb", "tripplite_snmp",
    "vbox", "virsh", "virt", "vmware", "wti", "xenapi", "xvm", "zvm", "zvmip",
];
const MAX_WORD_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FenceDevice {
    pub agent: String,
    /// The agent's own parameters, which may hold a password.
    pub options: BTreeMap<String, String>,
}

pub fn cuts_power(agent: &str) -> bool {
    let is_variant = |rest: &str| rest.chars().next().is_none_or(|c| c == '_' || c.is_ascii_digit());
    let name = agent.strip_prefix("fence_").filter(|_| is_word(agent, MAX_WORD_BYTES, "_"));
    name.is_some_and(|name| POWER_AGENTS.iter().any(|known| name.strip_prefix(known).is_some_and(is_variant)))
}

pub(crate) fn read_fence_device(section: &Node) -> Result<FenceDevice, ConfigError> {
    let agent = section.require("agent")?;
    if !cuts_power(agent.string()?) {
        return Err(agent.invalid(
            "must cut the power or stop the virtual machine, as fence_ipmilan, fence_redfish and fence_virsh do; \
             SSH is not fencing, since a machine that hangs does not obey it",
        ));
    }
    let mut options = BTreeMap::new();
    for (key, node) in section.entries()?.filter(|(key, _)| *key != "agent") {
        if !is_word(key, MAX_WORD_BYTES, "_") {
            return Err(node.invalid_key("is no parameter's name"));
        }
        if ["pcmk_host_list", "pcmk_host_check"].contains(&key) {
            return Err(node.invalid_key("is set by the plan, so that each device is for one node"));
        }
        let value = match (node.whole_number(), node.boolean()) {
            (Ok(number), _) => number.to_string(),
            (_, Ok(is_on)) => u8::from(is_on).to_string(),
            _ => node.string()?.into(),
        };
        if value.contains(char::is_control) {
            return Err(node.invalid("contains a control character"));
        }
        options.insert(key.into(), value);
    }
    Ok(FenceDevice { agent: agent.string()?.into(), options })
}
