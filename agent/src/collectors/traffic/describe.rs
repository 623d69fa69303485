//! Copies what the shim has noted into the log's types.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use fabwrap_node::clock;
use fabwrap_record::log::*;
use fabwrap_record::shared::{self, EventKey, Failure, Head, Path, QpSlot, flag};

const STATES: [QpState; 7] = [
    QpState::Reset,
    QpState::Init,
    QpState::Rtr,
    QpState::Rts,
    QpState::Sqd,
    QpState::Sqe,
    QpState::Err,
];

/// Grows whenever [`queue_pair`] would give something new, apart from a repeated failure to post.
pub fn revision(slot: &QpSlot) -> [u64; 7] {
    let failures = |failure: &Failure| u64::from(failure.count.load(Acquire));
    // A full queue is routine for some programs, so that is logged ever more rarely.
    let doublings = |failure| {
        failures(failure)
            .checked_ilog2()
            .map_or(0, |power| u64::from(power) + 1)
    };
    [
        slot.revision.load(Acquire).into(),
        slot.first_error.load(Relaxed),
        failures(&slot.failed_modify),
        failures(&slot.failed_destroy),
        doublings(&slot.failed_send),
        doublings(&slot.failed_receive),
        (slot.flags.load(Acquire) & flag::SENT_LARGE).into(),
    ]
}

/// `before` is the last description, which gives the ids and the time of a known error.
pub fn queue_pair(head: &Head, slot: &QpSlot, before: &QueuePair, now: Time) -> QueuePair {
    let flags = slot.flags.load(Acquire);
    let known = |flag: u32, value: u8| (flags & flag != 0).then_some(value);
    let entered = slot.entered.iter().map(|time| time.load(Relaxed));
    let mut states: Vec<_> = STATES
        .into_iter()
        .zip(entered)
        .filter(|&(_, time)| time != 0)
        .collect();
    states.sort_by_key(|&(_, time)| time);
    let error = slot.first_error.load(Relaxed);
    let modify = match slot.direct.has(shared::mark::DEVX) {
        true => "mlx5dv_devx_obj_modify",
        false => "ibv_modify_qp",
    };
    let failures = [
        (modify, &slot.failed_modify),
        ("ibv_post_send", &slot.failed_send),
        ("ibv_post_recv", &slot.failed_receive),
        ("ibv_destroy_qp", &slot.failed_destroy),
    ];
    QueuePair {
        id: before.id,
        process: before.process,
        kind: kind(slot),
        number: QpNumber(slot.number.load(Relaxed)),
        local: local(head, slot.source.load(Relaxed) as usize),
        remote: slot
            .path
            .get()
            .filter(|_| has_one_peer(slot))
            .map(|path| remote(head, path, slot.remote_number.load(Relaxed))),
        mtu: mtu(slot.mtu.load(Relaxed)),
        timeout: known(flag::HAS_TIMEOUT, slot.timeout.load(Relaxed)),
        retry_count: known(flag::HAS_RETRY_COUNT, slot.retry_count.load(Relaxed)),
        rnr_retry: known(flag::HAS_RNR_RETRY, slot.rnr_retry.load(Relaxed)),
        states: states
            .into_iter()
            .map(|(state, time)| (state, clock::from_monotonic(time)))
            .collect(),
        failed_calls: failed_calls(failures),
        first_error: (error != 0).then(|| CompletionError {
            status: (error >> 32) as u32,
            vendor_code: error as u32,
            at: before.first_error.map_or(now, |known| known.at),
        }),
        posts_unseen: flags & flag::POSTS_UNSEEN != 0,
        completions_unseen: flags & flag::COMPLETIONS_UNSEEN != 0,
        shares_receives: flags & flag::SHARES_RECEIVES != 0,
        direct: super::direct::describe(&slot.direct, before.direct),
        held: super::direct::held(&slot.direct),
        first_large: (flags & flag::SENT_LARGE != 0).then(|| {
            let [bytes, requests, signalled] = slot
                .before_large
                .each_ref()
                .map(|count| count.load(Relaxed));
            FirstLarge {
                bytes,
                requests,
                signalled,
                is_signalled: flags & flag::FIRST_LARGE_SIGNALLED != 0,
            }
        }),
    }
}

pub fn kind(slot: &QpSlot) -> QpKind {
    match slot.kind.load(Relaxed) {
        2 => QpKind::Rc,
        3 => QpKind::Uc,
        4 => QpKind::Ud,
        9 | 10 => QpKind::Xrc,
        shared::KIND_DC => QpKind::Dc,
        _ => QpKind::Other,
    }
}

/// DC queue pairs are given a path too, but no peer.
fn has_one_peer(slot: &QpSlot) -> bool {
    slot.kind.load(Relaxed) < shared::KIND_DC || slot.remote_number.load(Relaxed) != 0
}

/// The bytes of an `ibv_mtu`.
fn mtu(code: u8) -> Option<u16> {
    (1..=5).contains(&code).then(|| 128 << code)
}

pub fn counts(slot: &QpSlot) -> QpCounts {
    // Posts first, so that a race can only understate what is outstanding.
    let [bytes, requests, signalled] = slot.posted.read();
    let [receives_posted] = slot.receives_posted.read();
    let [sends_completed, receives_completed] = slot.completed.read();
    let failed_completions = slot.failed_completions.load(Relaxed).into();
    QpCounts {
        bytes,
        requests,
        signalled,
        sends_completed,
        receives_posted,
        receives_completed,
        failed_completions,
    }
}

fn local(head: &Head, source: usize) -> Local {
    let Some(source) = head.sources.used().get(source).and_then(|cell| cell.get()) else {
        return Local::default();
    };
    let name = source
        .device
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    let link = match source.link_layer {
        1 => Some(Link::InfiniBand),
        2 => Some(Link::Ethernet),
        _ => None,
    };
    Local {
        device: String::from_utf8_lossy(name).into(),
        port: (source.port != 0).then_some(source.port),
        link,
        gid: source.gid.map(|gid| Gid(gid.into())),
        gid_index: source.gid_index,
        lid: lid(source.lid, link),
        lmc: source.lmc & 7,
        active_mtu: mtu(source.active_mtu),
    }
}

pub fn remote(head: &Head, path: Path, number: u32) -> Remote {
    Remote {
        number: QpNumber(number),
        gid: path.gid.map(|gid| Gid(gid.into())),
        lid: lid(path.lid, local(head, path.source.into()).link),
        traffic_class: path.gid.map(|_| path.traffic_class),
        service_level: path.service_level,
    }
}

/// On Ethernet the field means nothing; UCX keeps a UDP port in it.
fn lid(value: u16, link: Option<Link>) -> Option<Lid> {
    (value != 0 && link != Some(Link::Ethernet)).then_some(Lid(value))
}

/// Leaves `libraries` empty, since they cost more to find.
pub fn verbs_use(head: &Head, process: ProcessId) -> VerbsUse {
    let status = &head.status;
    VerbsUse {
        process,
        devices_opened: status.devices_opened.load(Relaxed),
        failed_calls: failed_calls(
            shared::Call::ALL.map(|(call, name)| (name, &status.failures[call as usize])),
        ),
        overflowed: status.overflowed(),
        libraries: Vec::new(),
        events: status
            .events
            .counts()
            .map(|(key, count)| event(head, key, count))
            .collect(),
    }
}

fn event(head: &Head, key: EventKey, count: u32) -> AsyncEvent {
    const NAMES: &str = "CQ_ERR QP_FATAL QP_REQ_ERR QP_ACCESS_ERR COMM_EST SQ_DRAINED PATH_MIG PATH_MIG_ERR \
        DEVICE_FATAL PORT_ACTIVE PORT_ERR LID_CHANGE PKEY_CHANGE SM_CHANGE SRQ_ERR SRQ_LIMIT_REACHED \
        QP_LAST_WQE_REACHED CLIENT_REREGISTER GID_CHANGE WQ_FATAL";
    AsyncEvent {
        device: local(head, key.source.into()).device,
        port: (key.port != 0).then_some(key.port),
        name: NAMES
            .split(' ')
            .nth(key.kind.into())
            .map_or_else(|| key.kind.to_string(), String::from),
        count,
    }
}

fn failed_calls<'a>(failures: impl IntoIterator<Item = (&'a str, &'a Failure)>) -> Vec<FailedCall> {
    let failed = failures
        .into_iter()
        .filter(|(_, failure)| failure.count.load(Acquire) != 0);
    failed
        .map(|(call, failure)| FailedCall {
            call: call.into(),
            errno: failure.errno.load(Relaxed),
            count: failure.count.load(Relaxed),
        })
        .collect()
}
