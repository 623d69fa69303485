//! Asks for an interface's trust mode, priority map and flow control over DCB netlink.

use fabwrap_record::log::{Dscp, Qos, Trust};
use nix::sys::socket::SockProtocol;

use crate::netlink::{self, Socket, attribute, attributes};

// From <linux/dcbnl.h>.
const GET_DCB: u16 = 78;
const IEEE_GET: u8 = 21;
const INTERFACE_NAME: u16 = 1;
const IEEE: u16 = 13;
const PFC: u16 = 2;
const APPLICATIONS: u16 = 3;
const APPLICATION: u16 = 1;
const SELECTS_DSCP: u8 = 5;

/// `None` for an interface without DCB.
pub fn ask(interface: &str) -> Option<Qos> {
    let name = netlink::pack(INTERFACE_NAME, &[interface.as_bytes(), b"\0"].concat());
    let request = [&[0, IEEE_GET, 0, 0][..], &name].concat();
    let socket = Socket::open(SockProtocol::NetlinkRoute).ok()?;
    parse(&socket.ask(GET_DCB, 0, &request)?.pop()?)
}

fn parse(reply: &[u8]) -> Option<Qos> {
    let ieee = attribute(reply.get(4..)?, IEEE)?;
    let entries = attributes(attribute(ieee, APPLICATIONS).unwrap_or_default()).filter_map(
        |entry| match entry {
            (APPLICATION, &[SELECTS_DSCP, priority, low, high]) => {
                Some((Dscp(u16::from_ne_bytes([low, high]) as u8), priority))
            }
            _ => None,
        },
    );
    let mut priorities: Vec<_> = entries.collect();
    // The driver keeps DSCP entries in the table exactly while the port trusts DSCP.
    let trust = if priorities.is_empty() {
        Trust::Pcp
    } else {
        Trust::Dscp
    };
    priorities.retain(|(dscp, priority)| dscp.0 / 8 != *priority);
    priorities.sort();
    Some(Qos {
        trust: Some(trust),
        pfc: attribute(ieee, PFC).and_then(|pfc| pfc.get(1).copied()),
        priorities,
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// A test machine has no device with DCB, so the C compiler lays a reply out from the kernel's header.
    const REPLY: &str = r"
        #include <linux/dcbnl.h>
        #include <linux/rtnetlink.h>
        #include <unistd.h>
        struct entry { struct nlattr head; struct dcb_app app; };
        struct __attribute__((packed)) {
            struct dcbmsg message;
            struct nlattr name_head; char name[8];
            struct nlattr ieee, pfc_head; struct ieee_pfc pfc;
            struct nlattr table; struct entry entries[3];
        } reply = {
            {0, DCB_CMD_IEEE_GET}, {9, DCB_ATTR_IFNAME}, {'e', 't', 'h', '0'},
            {4 + 4 + sizeof reply.pfc + 28, DCB_ATTR_IEEE | NLA_F_NESTED},
            {4 + sizeof reply.pfc, DCB_ATTR_IEEE_PFC}, {.pfc_cap = 8, .pfc_en = 1 << 3},
            {28, DCB_ATTR_IEEE_APP_TABLE},
            {{{8, DCB_ATTR_IEEE_APP}, {SELECTOR, 3, 26}}, {{8, DCB_ATTR_IEEE_APP}, {SELECTOR, 7, 48}},
             {{8, DCB_ATTR_IEEE_APP}, {IEEE_8021QAZ_APP_SEL_DGRAM, 3, 4791}}}};
        int main(void) { return RTM_GETDCB != KIND || write(1, &reply, sizeof reply) < 0; }";

    fn reply(selector: &str) -> Vec<u8> {
        let folder = fabwrap_testing::tree(&[("reply.c", REPLY)]);
        let script = format!(
            "cc -DKIND={GET_DCB} -DSELECTOR=IEEE_8021QAZ_APP_SEL_{selector} reply.c && ./a.out"
        );
        let output = Command::new("sh")
            .args(["-c", &script])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        output.stdout
    }

    #[test]
    fn dscp_entries_mean_that_dscp_is_trusted() {
        let with_dscp = reply("DSCP");
        assert_eq!(with_dscp[1], IEEE_GET);
        assert_eq!(
            parse(&with_dscp),
            Some(Qos {
                trust: Some(Trust::Dscp),
                pfc: Some(8),
                priorities: vec![(Dscp(48), 7)]
            })
        );
        assert_eq!(parse(&reply("STREAM")).unwrap().trust, Some(Trust::Pcp));
        assert_eq!(parse(&with_dscp[..30]), None);
    }

    #[test]
    fn fuzz_a_reply_gives_no_more_priorities_than_it_has_room_for() {
        fabwrap_testing::fuzz::bytes(&[reply("DSCP")], |reply| {
            assert!(parse(reply).is_none_or(|qos| qos.priorities.len() <= reply.len() / 8));
        });
    }

    #[test]
    fn an_interface_without_dcb_has_no_answer() {
        assert_eq!(ask("lo"), None);
    }
}
