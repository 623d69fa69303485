//! The starts of libfabric's structures, which only ever grow at their ends.

use core::ffi::{c_char, c_int};

pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const PEEK: u64 = 1 << 19;
pub const COMPLETION: u64 = 1 << 24;
pub const SELECTIVE_COMPLETION: u64 = 1 << 59;
pub const DIRECTED_RECV: u64 = 1 << 59;
pub const EAGAIN: isize = libc::EAGAIN as isize;
pub const SETOPSFLAG: c_int = 3;
pub const ENABLE: c_int = 6;
pub const EP_RDM: c_int = 3;
pub const CLASS_AV: usize = 11;
pub const CLASS_CQ: usize = 14;

/// By `fi_cq_format`. The first leaves it to the provider.
pub const ENTRY_SIZES: [u32; 5] = [0, 8, 24, 40, 48];

/// Whether all addresses of the format have one length: those of sockets, PSM, EFA, OPX and Slingshot.
pub fn is_of_fixed_length(format: u32) -> bool {
    matches!(format, 2..=4 | 10..=15)
}

/// Zero for a format that is no socket's.
pub fn socket_family(format: u32) -> u32 {
    let families = [0, 0, libc::AF_INET, libc::AF_INET6, libc::AF_IB];
    families.get(format as usize).map_or(0, |&it| it as u32)
}

/// A table of functions, after its size in bytes.
pub type Table = *mut usize;

/// The start of every object.
#[repr(C)]
pub struct Fid {
    pub class: usize,
    context: usize,
    pub basics: Table,
    /// Those of its class.
    pub ops: Table,
}

#[repr(C)]
pub struct Endpoint {
    pub fid: Fid,
    pub cm: Table,
    pub msg: Table,
    pub rma: Table,
    pub tagged: Table,
}

#[repr(C)]
pub struct Info {
    next: usize,
    pub caps: u64,
    mode: u64,
    pub address_format: u32,
    addresses_and_handle: [usize; 5],
    pub tx: *const DirectionAttr,
    pub rx: *const DirectionAttr,
    /// It starts with its type.
    pub endpoint: *const c_int,
    pub domain: *const Names,
    pub fabric: *const Names,
}

#[repr(C)]
pub struct DirectionAttr {
    caps_and_mode: [u64; 2],
    pub op_flags: u64,
}

#[repr(C)]
pub struct Names {
    object: usize,
    pub name: *const c_char,
    /// Only a fabric has it.
    pub provider: *const c_char,
}

#[repr(C)]
pub struct CqAttr {
    size_and_flags: [u64; 2],
    pub format: u32,
}

/// The start of `fi_msg`, and also of `fi_msg_tagged` and `fi_msg_rma`.
#[repr(C)]
pub struct Message {
    pub pieces: *const [u64; 2],
    descriptors: usize,
    pub count: usize,
    pub peer: u64,
}

/// `fi_msg_tagged`. `fi_msg_rma` has its context at the same offset.
#[repr(C)]
pub struct TaggedMessage {
    pub message: Message,
    pub tag: u64,
    pub ignored: u64,
    pub context: u64,
}

/// Where each function stands in its table, in words.
macro_rules! places {
    ($($table:ident = $c:literal { $($function:ident $place:literal)* })*) => {
        $(#[expect(non_upper_case_globals, reason = "libfabric's own names")]
        pub mod $table {
            $(pub const $function: usize = $place;)*
        })*
        #[cfg(test)]
        const PLACES: &[(&str, usize)] = &[$($(
            (concat!("offsetof(struct ", $c, ", ", stringify!($function), ") / 8"), $place),
        )*)*];
    };
}

places! {
    basics = "fi_ops" { close 1 bind 2 control 3 }
    fabric = "fi_ops_fabric" { domain 1 domain2 6 }
    domain = "fi_ops_domain" { av_open 1 cq_open 2 endpoint 3 endpoint2 11 }
    av = "fi_ops_av" { insert 1 }
    cq = "fi_ops_cq" { read 1 readfrom 2 readerr 3 sread 4 sreadfrom 5 }
    cm = "fi_ops_cm" { getname 2 }
    msg = "fi_ops_msg" { send 4 sendv 5 sendmsg 6 inject 7 senddata 8 injectdata 9 }
    tagged = "fi_ops_tagged" { recv 1 recvv 2 recvmsg 3 send 4 sendv 5 sendmsg 6 inject 7 senddata 8 injectdata 9 }
    rma = "fi_ops_rma" { read 1 readv 2 readmsg 3 write 4 writev 5 writemsg 6 inject 7 writedata 8 injectdata 9 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::{agree, offsets};

    #[test]
    fn layouts_agree_with_the_headers() {
        let offsets = offsets! {
            Fid = "struct fid_cq" { class = fid.fclass, basics = fid.ops, ops = ops }
            Endpoint = "struct fid_ep" { cm = cm, msg = msg, rma = rma, tagged = tagged }
            Info = "struct fi_info" {
                caps = caps, address_format = addr_format, tx = tx_attr, rx = rx_attr, endpoint = ep_attr,
                domain = domain_attr, fabric = fabric_attr,
            }
            DirectionAttr = "struct fi_tx_attr" { op_flags = op_flags }
            DirectionAttr = "struct fi_rx_attr" { op_flags = op_flags }
            Names = "struct fi_domain_attr" { name = name }
            Names = "struct fi_fabric_attr" { provider = prov_name }
            CqAttr = "struct fi_cq_attr" { format = format }
            Message = "struct fi_msg" { pieces = msg_iov, count = iov_count, peer = addr }
            Message = "struct fi_msg_rma" { pieces = msg_iov, count = iov_count, peer = addr }
            TaggedMessage = "struct fi_msg_tagged" { tag = tag, ignored = ignore, context = context }
            TaggedMessage = "struct fi_msg_rma" { context = context }
        };
        let constants = [
            ("FI_RECV", RECV),
            ("FI_SEND", SEND),
            ("FI_PEEK", PEEK),
            ("FI_COMPLETION", COMPLETION),
            ("FI_SELECTIVE_COMPLETION", SELECTIVE_COMPLETION),
            ("FI_DIRECTED_RECV", DIRECTED_RECV),
            ("FI_SETOPSFLAG", SETOPSFLAG as u64),
            ("FI_ENABLE", ENABLE as u64),
            ("FI_EP_RDM", EP_RDM as u64),
            ("FI_CLASS_AV", CLASS_AV as u64),
            ("FI_CLASS_CQ", CLASS_CQ as u64),
            ("FI_SOCKADDR_IN", 2),
            ("FI_SOCKADDR_IB", 4),
            ("FI_ADDR_PSMX2", 10),
            ("FI_ADDR_CXI", 15),
            ("FI_CQ_FORMAT_TAGGED", 4),
            ("sizeof(struct fi_cq_msg_entry)", ENTRY_SIZES[2].into()),
            ("sizeof(struct fi_cq_data_entry)", ENTRY_SIZES[3].into()),
            ("sizeof(struct fi_cq_tagged_entry)", ENTRY_SIZES[4].into()),
        ];
        let constants = constants.map(|(name, value)| (name, value as usize));
        let all = offsets.iter().chain(&constants).chain(PLACES).copied();
        agree("rdma/fi_tagged.h rdma/fi_rma.h rdma/fi_cm.h", all);
    }
}
