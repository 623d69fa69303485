# shellcheck shell=bash disable=SC2034
# Settings that make each stack use Soft-RoCE. Plain ssh logins do not get them, as on a real cluster.

export UCX_TLS=rc_v,ud_v,self UCX_NET_DEVICES=rxe0:1
export UCX_UD_VERBS_ETH_DGID_CHECK=n # without it UCX discards its own wire-up packets on IPv4
export UCX_IB_ASYNC_EVENTS=n         # UCX 1.13 aborts on an event that Soft-RoCE raises at teardown
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any OMPI_MCA_btl=self
export OMPI_MCA_btl_tcp_port_min_v4=40000 # where the faults of TCP apply
export NCCL_SOCKET_IFNAME=eth0
export VGPU_SPIN=1 # the stand-in GPU's waits spin, as real ones do

# Over ssh, Open MPI passes on only its own variables.
OPENMPI_EXPORTS='-x UCX_TLS -x UCX_NET_DEVICES -x UCX_UD_VERBS_ETH_DGID_CHECK -x UCX_IB_ASYNC_EVENTS'

# Words for one rank on each node, launched over ssh.
OPENMPI_ARGS="--host n1,n2,n3,n4 $OPENMPI_EXPORTS"
MPICH_ARGS='-launcher ssh -hosts n1,n2,n3,n4 -n 4'
