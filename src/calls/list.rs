//! The watched functions.
//!
//! To add one, add a line: its [`Action`], its name, `[_c]` if MPI 4 has a large-count variant, and
//! a [`Role`] or `_` for every parameter. None may be a float. A C++ function also gets a readable name.

use fabwrap_record::shared::calls::{MAX_FUNCTIONS, NAME_BYTES};

use super::function::{Action, Arguments, Family, Function, Role};
use super::observe::{observe, observe_usual};
use crate::loader::{Binding, Bindings, ENTRY_BYTES, Hook, Watched};

const _: () = assert!(HOOKS.len() <= MAX_FUNCTIONS);

functions! {
    Mpi {
        Start MPI_Init(_, _);
        Start MPI_Init_thread(_, _, _, _);
        Finish MPI_Finalize();
        Quit MPI_Abort(_, Code);

        Send MPI_Send [_c] (_, Elements, _, To, Tag, Comm);
        Send MPI_Bsend [_c] (_, Elements, _, To, Tag, Comm);
        Send MPI_Rsend [_c] (_, Elements, _, To, Tag, Comm);
        Send MPI_Ssend [_c] (_, Elements, _, To, Tag, Comm);
        Send MPI_Isend [_c] (_, Elements, _, To, Tag, Comm, NewRequest);
        Send MPI_Ibsend [_c] (_, Elements, _, To, Tag, Comm, NewRequest);
        Send MPI_Irsend [_c] (_, Elements, _, To, Tag, Comm, NewRequest);
        Send MPI_Issend [_c] (_, Elements, _, To, Tag, Comm, NewRequest);
        Prepare MPI_Send_init [_c] (_, _, _, To, Tag, Comm, NewRequest);
        Prepare MPI_Bsend_init [_c] (_, _, _, To, Tag, Comm, NewRequest);
        Prepare MPI_Rsend_init [_c] (_, _, _, To, Tag, Comm, NewRequest);
        Prepare MPI_Ssend_init [_c] (_, _, _, To, Tag, Comm, NewRequest);
        Receive MPI_Recv [_c] (_, _, _, From, Tag, Comm, _);
        Receive MPI_Irecv [_c] (_, _, _, From, Tag, Comm, NewRequest);
        Prepare MPI_Recv_init [_c] (_, _, _, From, Tag, Comm, NewRequest);
        Receive MPI_Mrecv [_c] (_, _, _, _, _);
        Peek MPI_Probe(From, Tag, Comm, _);
        Receive MPI_Mprobe(From, Tag, Comm, _, _);
        Peek MPI_Iprobe(From, Tag, Comm, Found, _);
        Receive MPI_Improbe(From, Tag, Comm, Found, _, _);
        Exchange MPI_Sendrecv [_c] (_, Elements, _, To, SendTag, _, _, _, From, Tag, Comm, _);
        Exchange MPI_Sendrecv_replace [_c] (_, Elements, _, To, SendTag, From, Tag, Comm, _);

        Restart MPI_Start(Requests);
        Restart MPI_Startall(Count, Requests);
        Wait MPI_Wait(Requests, _);
        Wait MPI_Waitall(Count, Requests, _);
        WaitForAny MPI_Waitany(Count, Requests, _, _);
        WaitForAny MPI_Waitsome(Count, Requests, _, _, _);
        Wait MPI_Test(Requests, Found, _);
        Wait MPI_Testall(Count, Requests, Found, _);
        WaitForAny MPI_Testany(Count, Requests, _, Found, _);
        WaitForAny MPI_Testsome(Count, Requests, Found, _, _);
        Wait MPI_Request_get_status(_, Found, _);
        Wait MPI_Request_free(Requests);

        Collective MPI_Barrier(Comm);
        Collective MPI_Bcast [_c] (_, Elements, Type, Root, Comm);
        Collective MPI_Gather [_c] (_, Elements, Type, _, RootElements, RootType, Root, Comm);
        Collective MPI_Gatherv [_c] (_, _, _, _, _, _, _, Root, Comm);
        Collective MPI_Scatter [_c] (_, RootElements, RootType, _, Elements, Type, Root, Comm);
        Collective MPI_Scatterv [_c] (_, _, _, _, _, _, _, Root, Comm);
        Collective MPI_Allgather [_c] (_, _, _, _, Elements, Type, Comm);
        Collective MPI_Allgatherv [_c] (_, _, _, _, _, _, _, Comm);
        Collective MPI_Alltoall [_c] (_, _, _, _, Elements, Type, Comm);
        Collective MPI_Alltoallv [_c] (_, _, _, _, _, _, _, _, Comm);
        Collective MPI_Alltoallw [_c] (_, _, _, _, _, _, _, _, Comm);
        Collective MPI_Reduce [_c] (_, _, Elements, Type, _, Root, Comm);
        Collective MPI_Allreduce [_c] (_, _, Elements, Type, _, Comm);
        Collective MPI_Reduce_scatter [_c] (_, _, _, _, _, Comm);
        Collective MPI_Reduce_scatter_block [_c] (_, _, Elements, Type, _, Comm);
        Collective MPI_Scan [_c] (_, _, Elements, Type, _, Comm);
        Collective MPI_Exscan [_c] (_, _, Elements, Type, _, Comm);
        Collective MPI_Neighbor_allgather [_c] (_, _, _, _, _, _, Comm);
        Collective MPI_Neighbor_allgatherv [_c] (_, _, _, _, _, _, _, Comm);
        Collective MPI_Neighbor_alltoall [_c] (_, _, _, _, _, _, Comm);
        Collective MPI_Neighbor_alltoallv [_c] (_, _, _, _, _, _, _, _, Comm);
        Collective MPI_Neighbor_alltoallw [_c] (_, _, _, _, _, _, _, _, Comm);

        Collective MPI_Ibarrier(Comm, NewRequest);
        Collective MPI_Ibcast [_c] (_, Elements, Type, Root, Comm, NewRequest);
        Collective MPI_Igather [_c] (_, Elements, Type, _, RootElements, RootType, Root, Comm, NewRequest);
        Collective MPI_Igatherv [_c] (_, _, _, _, _, _, _, Root, Comm, NewRequest);
        Collective MPI_Iscatter [_c] (_, RootElements, RootType, _, Elements, Type, Root, Comm, NewRequest);
        Collective MPI_Iscatterv [_c] (_, _, _, _, _, _, _, Root, Comm, NewRequest);
        Collective MPI_Iallgather [_c] (_, _, _, _, Elements, Type, Comm, NewRequest);
        Collective MPI_Iallgatherv [_c] (_, _, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ialltoall [_c] (_, _, _, _, Elements, Type, Comm, NewRequest);
        Collective MPI_Ialltoallv [_c] (_, _, _, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ialltoallw [_c] (_, _, _, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ireduce [_c] (_, _, Elements, Type, _, Root, Comm, NewRequest);
        Collective MPI_Iallreduce [_c] (_, _, Elements, Type, _, Comm, NewRequest);
        Collective MPI_Ireduce_scatter [_c] (_, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ireduce_scatter_block [_c] (_, _, Elements, Type, _, Comm, NewRequest);
        Collective MPI_Iscan [_c] (_, _, Elements, Type, _, Comm, NewRequest);
        Collective MPI_Iexscan [_c] (_, _, Elements, Type, _, Comm, NewRequest);
        Collective MPI_Ineighbor_allgather [_c] (_, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ineighbor_allgatherv [_c] (_, _, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ineighbor_alltoall [_c] (_, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ineighbor_alltoallv [_c] (_, _, _, _, _, _, _, _, Comm, NewRequest);
        Collective MPI_Ineighbor_alltoallw [_c] (_, _, _, _, _, _, _, _, Comm, NewRequest);

        Duplicate MPI_Comm_dup(Comm, NewComm);
        Duplicate MPI_Comm_dup_with_info(Comm, _, NewComm);
        Duplicate MPI_Comm_idup(Comm, NewComm, NewRequest);
        Split MPI_Comm_split(Comm, _, _, NewComm);
        Split MPI_Comm_split_type(Comm, _, _, _, NewComm);
        Split MPI_Comm_create(Comm, _, NewComm);
        Split MPI_Cart_create(Comm, _, _, _, _, NewComm);
        Split MPI_Cart_sub(Comm, _, NewComm);
        Split MPI_Graph_create(Comm, _, _, _, _, NewComm);
        Split MPI_Dist_graph_create(Comm, _, _, _, _, _, _, _, NewComm);
        Split MPI_Dist_graph_create_adjacent(Comm, _, _, _, _, _, _, _, _, NewComm);
        CreateGroup MPI_Comm_create_group(Comm, _, Tag, NewComm);
        Connect MPI_Intercomm_create(Comm, _, _, _, _, NewComm);
        Connect MPI_Intercomm_merge(Comm, _, NewComm);
        Free MPI_Comm_free(OldComm);
        Free MPI_Comm_disconnect(OldComm);

        Duplicate MPI_Win_create [_c] (_, _, _, _, Comm, NewComm);
        Duplicate MPI_Win_allocate [_c] (_, _, _, Comm, _, NewComm);
        Duplicate MPI_Win_allocate_shared [_c] (_, _, _, Comm, _, NewComm);
        Duplicate MPI_Win_create_dynamic(_, Comm, NewComm);
        Collective MPI_Win_fence(_, Comm);
        Wait MPI_Win_post(_, _, Comm);
        Wait MPI_Win_start(_, _, Comm);
        Wait MPI_Win_complete(Comm);
        Wait MPI_Win_wait(Comm);
        Wait MPI_Win_test(Comm, Found);
        Lock MPI_Win_lock(LockType, To, _, Comm);
        Lock MPI_Win_lock_all(_, Comm);
        Unlock MPI_Win_unlock(To, Comm);
        Unlock MPI_Win_unlock_all(Comm);
        Wait MPI_Win_flush(To, Comm);
        Wait MPI_Win_flush_all(Comm);
        Close MPI_Win_free(OldComm);

        Duplicate MPI_File_open(Comm, _, _, _, NewFile);
        Collective MPI_File_set_view(File, _, _, _, _, _);
        Collective MPI_File_set_size(File, _);
        Collective MPI_File_set_info(File, _);
        Collective MPI_File_set_atomicity(File, _);
        Collective MPI_File_preallocate(File, _);
        Collective MPI_File_sync(File);
        Collective MPI_File_seek_shared(File, _, _);
        Collective MPI_File_read_all [_c] (File, _, _, _, _);
        Collective MPI_File_read_at_all [_c] (File, _, _, _, _, _);
        Collective MPI_File_read_ordered [_c] (File, _, _, _, _);
        Collective MPI_File_read_all_begin [_c] (File, _, _, _);
        Collective MPI_File_read_at_all_begin [_c] (File, _, _, _, _);
        Collective MPI_File_read_ordered_begin [_c] (File, _, _, _);
        Collective MPI_File_iread_all [_c] (File, _, _, _, NewRequest);
        Collective MPI_File_iread_at_all [_c] (File, _, _, _, _, NewRequest);
        Collective MPI_File_write_all [_c] (File, _, _, _, _);
        Collective MPI_File_write_at_all [_c] (File, _, _, _, _, _);
        Collective MPI_File_write_ordered [_c] (File, _, _, _, _);
        Collective MPI_File_write_all_begin [_c] (File, _, _, _);
        Collective MPI_File_write_at_all_begin [_c] (File, _, _, _, _);
        Collective MPI_File_write_ordered_begin [_c] (File, _, _, _);
        Collective MPI_File_iwrite_all [_c] (File, _, _, _, NewRequest);
        Collective MPI_File_iwrite_at_all [_c] (File, _, _, _, _, NewRequest);
        Close MPI_File_close(OldFile);
    }
    Pmi {
        Quit PMI_Abort(Code, _);
        Quit PMI2_Abort(_, _);
        Quit PMIx_Abort(Code, _, _, Count);
    }
    Nccl {
        Start ncclCommInitRank(NewComm, Size, UniqueId, Rank);
        Start ncclCommInitRankConfig(NewComm, Size, UniqueId, Rank, _);
        Start ncclCommInitRankScalable(NewComm, Size, Rank, _, UniqueIds, _);
        Start ncclCommInitAll(NewComm, Count, _);
        Split ncclCommSplit(Comm, Color, _, NewComm, _);
        Wait ncclCommFinalize(Comm);
        Free ncclCommDestroy(Comm);
        Abort ncclCommAbort(Comm);
        OpenGroup ncclGroupStart();
        CloseGroup ncclGroupEnd();
        Send ncclSend(_, Elements, _, To, Comm, _);
        Receive ncclRecv(_, _, _, From, Comm, _);

        Collective ncclBcast(_, Elements, Type, Root, Comm, Stream);
        Collective ncclBroadcast(_, _, Elements, Type, Root, Comm, Stream);
        Collective ncclReduce(_, _, Elements, Type, _, Root, Comm, Stream);
        Collective ncclAllReduce(_, _, Elements, Type, _, Comm, Stream);
        Collective ncclReduceScatter(_, _, Elements, Type, _, Comm, Stream);
        Collective ncclAllGather(_, _, Elements, Type, Comm, Stream);
        Collective ncclAlltoAll(_, _, Elements, Type, Comm, Stream);
        Collective ncclGather(_, _, Elements, Type, Root, Comm, Stream);
        Collective ncclScatter(_, _, Elements, Type, Root, Comm, Stream);
        Collective ncclBroadcastConfig(_, _, Elements, Type, Root, Comm, Stream, _);
        Collective ncclReduceConfig(_, _, Elements, Type, _, Root, Comm, Stream, _);
        Collective ncclAllReduceConfig(_, _, Elements, Type, _, Comm, Stream, _);
        Collective ncclReduceScatterConfig(_, _, Elements, Type, _, Comm, Stream, _);
        Collective ncclAllGatherConfig(_, _, Elements, Type, Comm, Stream, _);
        Collective ncclAlltoAllConfig(_, _, Elements, Type, Comm, Stream, _);
        Collective ncclGatherConfig(_, _, Elements, Type, Root, Comm, Stream, _);
        Collective ncclScatterConfig(_, _, Elements, Type, Root, Comm, Stream, _);
    }
    Cuda {
        Wait cudaStreamSynchronize(_);
        Wait cudaEventSynchronize(_);
        Wait cudaDeviceSynchronize();
        Wait cudaMemcpy(_, _, _, _);
        Wait cudaMemcpyAsync(_, _, _, _, _);
        Replay cudaGraphLaunch(_, _);
    }
    Gloo {
        Start _ZN4gloo7ContextC2Eiii(NewComm, Rank, Size, _) as "gloo::Context";
        Free _ZN4gloo7ContextD2Ev(Comm) as "gloo::closeConnections";
        Collective _ZN4gloo9allreduceERKNS_16AllreduceOptionsE(SizedOptions) as "gloo::allreduce";
        Collective _ZN4gloo9allgatherERNS_16AllgatherOptionsE(Options) as "gloo::allgather";
        Collective _ZN4gloo10allgathervERNS_17AllgathervOptionsE(Options) as "gloo::allgatherv";
        Collective _ZN4gloo8alltoallERNS_15AlltoallOptionsE(Options) as "gloo::alltoall";
        Collective _ZN4gloo9alltoallvERNS_16AlltoallvOptionsE(Options) as "gloo::alltoallv";
        Collective _ZN4gloo7barrierERNS_14BarrierOptionsE(Options) as "gloo::barrier";
        Collective _ZN4gloo9broadcastERNS_16BroadcastOptionsE(Options) as "gloo::broadcast";
        Collective _ZN4gloo6gatherERNS_13GatherOptionsE(Options) as "gloo::gather";
        Collective _ZN4gloo6reduceERNS_13ReduceOptionsE(Options) as "gloo::reduce";
        Collective _ZN4gloo7scatterERNS_14ScatterOptionsE(Options) as "gloo::scatter";

        Name _ZN4c10d11PrefixStoreC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEN3c1013intrusive_ptrINS_5StoreENS7_6detail34intrusive_target_default_null_typeIS9_EEEE(NewStore, Prefix, InnerStore) as "";
        Fail _ZN4c10d16ProcessGroupGloo9AsyncWork19finishWorkGlooErrorERKNSt15__exception_ptr13exception_ptrE(_, _) as "";
    }
}
