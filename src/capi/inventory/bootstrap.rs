//! The DNS servers in the configs that machines boot with, which win over the provider's.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Inventory, Owner};
use crate::kubernetes::edits::each_word;
use crate::mapping::text;
use crate::model::Id;

/// What a Talos patch, cloud-init, resolv.conf and systemd-resolved call them.
const WORDS: [&str; 2] = ["nameserver", "dns="];

/// Where the bootstrap config of an owner's machines is, and the servers that it names.
pub fn nameservers(inventory: &Inventory, owner: &Owner) -> Option<(Id, BTreeSet<IpAddr>)> {
    let mut object = inventory.object(&owner.id)?;
    if let Some(template) = object.reference("/spec/template/spec/bootstrap/configRef") {
        object = inventory.object(&template)?;
    }
    let mut lines = Vec::new();
    each_word("", &object.0["spec"], &mut |_, text, _| lines.extend(text.lines()));
    let (mut servers, mut is_listing) = (BTreeSet::new(), false);
    for line in lines {
        // The list may go on below its heading, or under the `value` of a JSON patch.
        let rest = line.trim_start_matches([' ', '-', '[', '"', '\'']);
        let goes_on = rest.is_empty()
            || rest.starts_with("address")
            || rest == "value"
            || text::addresses(rest).any(|found| found.span.start == 0);
        is_listing =
            WORDS.iter().any(|word| line.to_lowercase().contains(word)) || (is_listing && goes_on);
        servers.extend(
            text::addresses(line).filter(|_| is_listing).filter_map(|found| found.value.address()),
        );
    }
    (!servers.is_empty()).then(|| (object.id(), servers))
}
