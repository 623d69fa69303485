//! One reliable connection: its set-up, its posts and its completions.

use core::ptr::{NonNull, null_mut};

use crate::abi::*;
use crate::library::{done, made};
use crate::orders::{Call, Failure, Flow, Path, SLOTS, Target};
use crate::port::Port;

/// The size of a send queue.
pub const DEPTH: u64 = 64;
/// The size of a mailbox's word.
pub const WORD: u32 = 8;
/// About a second before a lost packet is sent again. A loss thus costs time, as it does in a job.
const TIMEOUT: u8 = 18;

#[derive(Clone, Copy, Default)]
pub struct Connection {
    qp: Option<NonNull<Qp>>,
    /// Tells this queue pair's completions from those of the slot's earlier ones.
    generation: u32,
    can_inline: bool,
    pub target: Target,
    pub is_chosen: bool,
    pub flow: Flow,
}

impl Connection {
    pub fn outstanding(&self) -> u64 {
        self.flow.posted - self.flow.completed
    }

    pub fn has_failed(&self) -> bool {
        self.flow.status != 0 || self.flow.errno != 0
    }
}

impl Port<'_> {
    pub fn create(&mut self, slot: usize) -> Result<Target, Failure> {
        self.destroy(slot);
        let create = |max_inline_data| {
            let mut init = QpInit {
                send_cq: self.queue,
                recv_cq: self.queue,
                max_send_wr: DEPTH as u32,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
                qp_type: IBV_QPT_RC,
                ..QpInit::default()
            };
            // SAFETY: the port is open.
            let qp = unsafe { (self.library.create_qp)(self.domain, &mut init) };
            made(Call::CreateQp, qp).map(|qp| (qp, max_inline_data > 0))
        };
        let (qp, can_inline) = create(WORD).or_else(|_| create(0))?;
        let connection = &mut self.connections[slot];
        (connection.qp, connection.can_inline) = (NonNull::new(qp), can_inline);

        let attributes = QpAttr {
            qp_state: IBV_QPS_INIT,
            pkey_index: self.key_index,
            port_num: self.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE,
            ..QpAttr::default()
        };
        let mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        self.modify(slot, attributes, mask)?;
        // SAFETY: both objects live.
        let (number, key) = unsafe { ((*qp).qp_num, (*self.region).rkey) };
        Ok(Target {
            number,
            key,
            sink: self.sink(),
            mailbox: self.mailbox(slot).as_ptr() as u64,
        })
    }

    pub fn connect(&mut self, slot: usize, path: &Path) -> Result<(), Failure> {
        self.connections[slot].target = path.target;
        let mut receiving = QpAttr {
            qp_state: IBV_QPS_RTR,
            path_mtu: path.mtu.clamp(256, 4096).ilog2() - 7,
            dest_qp_num: path.target.number,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            dlid: path.lid,
            sl: path.service_level,
            path_port: self.number,
            ..QpAttr::default()
        };
        if path.is_global {
            receiving.is_global = 1;
            receiving.dgid = path.gid;
            receiving.sgid_index = path.gid_index;
            receiving.hop_limit = u8::MAX;
            receiving.traffic_class = path.class;
        }
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let rest = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.modify(slot, receiving, route | rest)?;

        let sending = QpAttr {
            qp_state: IBV_QPS_RTS,
            timeout: TIMEOUT,
            retry_cnt: 7,
            rnr_retry: 7,
            max_rd_atomic: 1,
            ..QpAttr::default()
        };
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let rest = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        self.modify(slot, sending, retries | rest)
    }

    fn modify(&self, slot: usize, mut attributes: QpAttr, mask: u32) -> Result<(), Failure> {
        let status = self.connections[slot].qp.map_or(libc::ENOTCONN, |qp| {
            // SAFETY: the queue pair lives.
            unsafe { (self.library.modify_qp)(qp.as_ptr(), &mut attributes, mask | IBV_QP_STATE) }
        });
        done(Call::ModifyQp, status)
    }

    /// The slot keeps its last flow.
    pub fn destroy(&mut self, slot: usize) {
        let connection = &mut self.connections[slot];
        if let Some(qp) = connection.qp.take() {
            connection.generation = connection.generation.wrapping_add(1);
            // SAFETY: it lives, and has just been forgotten.
            unsafe { (self.library.destroy_qp)(qp.as_ptr()) };
        }
    }

    /// A signalled RDMA write from the port's memory. A failure shows in the slot's flow.
    pub fn write(&mut self, slot: usize, from: u64, to: u64, length: u32) {
        let connection = &mut self.connections[slot];
        let mut piece = Sge {
            addr: from,
            length,
            // SAFETY: the port is open.
            lkey: unsafe { (*self.region).lkey },
        };
        let is_inline = connection.can_inline && length <= WORD;
        let mut request = SendWr {
            wr_id: u64::from(connection.generation) << 32 | slot as u64,
            sg_list: &mut piece,
            num_sge: 1,
            opcode: IBV_WR_RDMA_WRITE,
            send_flags: IBV_SEND_SIGNALED | if is_inline { IBV_SEND_INLINE } else { 0 },
            remote_addr: to,
            rkey: connection.target.key,
            ..SendWr::default()
        };
        let status = connection.qp.map_or(libc::ENOTCONN, |qp| {
            // SAFETY: the queue pair lives, and the piece lies in the registered memory.
            unsafe { ((*self.context).post_send)(qp.as_ptr(), &mut request, &mut null_mut()) }
        });
        match status {
            0 => connection.flow.posted += 1,
            errno => connection.flow.errno = errno.saturating_abs(),
        }
    }

    /// Takes some completions into their slots' flows, and names each one's slot to `then`.
    pub fn poll(&mut self, mut then: impl FnMut(&mut Self, usize)) {
        const BATCH: usize = 16;
        let mut found = [Completion::default(); BATCH];
        // SAFETY: the port is open, and the array has the room that is stated.
        let count =
            unsafe { ((*self.context).poll_cq)(self.queue, BATCH as _, found.as_mut_ptr()) };
        for completion in found.iter().take(count.max(0) as usize) {
            let slot = completion.wr_id as u32 as usize % SLOTS;
            let connection = &mut self.connections[slot];
            let is_current = completion.wr_id >> 32 == connection.generation.into();
            if !is_current || connection.has_failed() || connection.outstanding() == 0 {
                continue;
            }
            match completion.status {
                0 => connection.flow.completed += 1,
                status => connection.flow.status = status,
            }
            then(self, slot);
        }
    }
}
