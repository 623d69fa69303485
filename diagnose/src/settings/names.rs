//! What a variable's name tells about it.

use fabwrap_record::log::Library;

use super::integer;

/// The prefixes of what tunes communication, with the starts of the names of the libraries that read them.
const TUNING: [(&[&str], &[&str]); 6] = [
    (
        &["NCCL_", "RCCL_", "OFI_NCCL_", "TORCH_NCCL_"],
        &["libnccl", "librccl", "libtorch_cuda"],
    ),
    (
        &[
            "MV2_",
            "MVP_",
            "I_MPI_",
            "MPICH_",
            "MPIR_CVAR_",
            "HCOLL_",
            "UCC_",
        ],
        &["libmpi"],
    ),
    (
        &[
            "OMPI_MCA_pml",
            "OMPI_MCA_btl",
            "OMPI_MCA_mtl",
            "OMPI_MCA_coll",
            "OMPI_MCA_osc",
        ],
        &["libmpi"],
    ),
    (&["UCX_"], &["libucp"]),
    (&["FI_", "PSM2_", "PSM3_"], &["libfabric", "libpsm"]),
    (&["NVSHMEM_"], &["libnvshmem"]),
];

/// Parts of the names of what launchers set or read, or what else differs between healthy ranks and runs.
const PER_RANK: &[&str] = &[
    "VISIBLE_DEVICES",
    "SLURM_",
    "_RANK",
    "OMPI_MCA_orte_",
    "OMPI_MCA_ess",
    "OMPI_MCA_plm",
    "OMPI_MCA_routed",
    "OMPI_MCA_initial_wdir",
    "MASTER_",
    "HOSTNAME",
    "HYDRA_",
    "_FILE",
    "COMM_WORLD",
    "_LOCAL_PROCESSES",
    "_HOSTID",
    "NCCL_COMM_ID",
    "I_MPI_INFO",
    "I_MPI_PIN_",
    "I_MPI_JOB_",
    "I_MPI_PMI",
    "I_MPI_ROOT",
    "I_MPI_MPIRUN",
    "_UUID",
    "_JOB_KEY",
    "_NODE_ID",
    "_NUM_NODES_IN_JOB",
    "_CKPT_",
    "FI_CXI_COLL_",
];

/// Parts of the names of what each host may rightly choose for itself.
const LOCAL: &[&str] = &[
    "_HCA",
    "_DEVICE_NAME",
    "_HFI_SELECT",
    "IFNAME",
    "IFACE",
    "_if_",
    "_DEVICES",
    "_NIC_MAPPING",
    "PSM3_NIC",
    "GID",
    "_ADDR",
    "_DIR",
    "_PATH",
    "DEBUG",
    "_LOG",
    "verbose",
    "VERBOSE",
    "_SHOW_",
    "AFFINITY",
    "_CPU_",
    "I_MPI_PIN",
    "PROFILE",
    "TRACE",
];

/// Ends of the names of what says to which group a host belongs, such as an NVLink clique.
const LABELS: &[&str] = &["_ID", "_DOMAIN", "_RACK", "_PARTITION"];

/// Parts of the names of what peers must agree on. These override `PER_RANK`, `LOCAL` and `LABELS`.
const SHARED: &[&str] = &[
    "_HCA_TYPE",
    "_NUM_HCAS",
    "_DIRECT",
    "_RANKING",
    "_RANK_BITS",
    "_FAST_PATH",
    "_TUNING_JSON_FILE",
    "_VIRT_ADDRESS",
    "_ADDR_FAMILY",
];

/// The prefixes that only some of the many `libmpi.so` read, with the starts of those products' names.
const PRODUCTS: [(&str, &[&str]); 6] = [
    ("OMPI_MCA_", &["Open MPI"]),
    ("MV2_", &["MVAPICH"]),
    ("MVP_", &["MVAPICH"]),
    ("I_MPI_", &["Intel MPI"]),
    ("MPICH_", &["MPICH", "MVAPICH", "Intel MPI"]),
    ("MPIR_CVAR_", &["MPICH", "MVAPICH", "Intel MPI"]),
];

const CLASSES: [&str; 5] = [
    "NCCL_IB_TC",
    "NCCL_IB_FIFO_TC",
    "NCCL_IB_SL",
    "UCX_IB_TRAFFIC_CLASS",
    "UCX_IB_SL",
];

/// To set one of these is the same as not to set it. So is a `_DISABLE` of 0.
const DEFAULTS: [(&str, &str); 15] = [
    ("NCCL_BUFFSIZE", "4194304"),
    ("NCCL_COLLNET_ENABLE", "0"),
    ("NCCL_CROSS_NIC", "2"),
    ("NCCL_IB_PCI_RELAXED_ORDERING", "2"),
    ("NCCL_IB_QPS_PER_CONNECTION", "1"),
    ("NCCL_IB_RETRY_CNT", "7"),
    ("NCCL_IB_SL", "0"),
    ("NCCL_IB_TC", "0"),
    ("NCCL_IB_TIMEOUT", "20"),
    ("NCCL_NVLS_ENABLE", "2"),
    ("MV2_USE_SHMEM_COLL", "1"),
    ("UCX_IB_SL", "auto"),
    ("UCX_IB_TRAFFIC_CLASS", "auto"),
    ("UCX_RNDV_THRESH", "auto"),
    ("UCX_TLS", "all"),
];

/// The starts of the names of the libraries that read a tuning variable.
pub fn libraries_of(name: &str) -> Option<&'static [&'static str]> {
    let family = TUNING
        .iter()
        .find(|(prefixes, _)| prefixes.iter().any(|it| name.starts_with(it)));
    family.map(|&(_, libraries)| libraries)
}

/// Whether this library reads a tuning variable. One whose maker is unknown may.
pub fn is_read_by(name: &str, library: &Library) -> bool {
    let is_of_family =
        libraries_of(name).is_some_and(|all| all.iter().any(|it| library.name().starts_with(it)));
    let makers = PRODUCTS.iter().find(|it| name.starts_with(it.0));
    let both = makers.zip(library.product.as_ref());
    is_of_family
        && both.is_none_or(|((_, makers), product)| makers.iter().any(|it| product.starts_with(it)))
}

fn has_part(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

/// Whether a user sets it to steer a rank's communication library.
pub fn is_tuning(name: &str) -> bool {
    libraries_of(name).is_some() && !is_per_rank(name)
}

pub fn is_per_rank(name: &str) -> bool {
    has_part(name, PER_RANK) && !has_part(name, SHARED)
}

/// Whether peers need not agree on it.
pub fn is_local(name: &str) -> bool {
    let is_label = LABELS.iter().any(|end| name.ends_with(end));
    (has_part(name, LOCAL) || is_label) && !has_part(name, SHARED)
}

/// Whether it picks a traffic class or service level.
pub fn is_class(name: &str) -> bool {
    CLASSES.contains(&name)
}

/// The same for all spellings of one value, and `None` where that is the default.
pub fn meaning(name: &str, value: &str) -> Option<String> {
    // NCCL reads only numbers, and takes a word for the default. PyTorch reads `true` under that prefix.
    let is_nccls = name.starts_with("NCCL_");
    let meaning = match (integer(value), value.trim().to_lowercase().as_str()) {
        (Some(number), _) => number.to_string(),
        (None, "y" | "yes" | "on" | "true" | "enable") if !is_nccls => "1".into(),
        (None, "n" | "no" | "off" | "false" | "disable") if is_nccls => return None,
        (None, "n" | "no" | "off" | "false" | "disable") => "0".into(),
        (None, other) => other.into(),
    };
    let is_default =
        DEFAULTS.contains(&(name, &meaning)) || (name.ends_with("_DISABLE") && meaning == "0");
    (!is_default && !meaning.is_empty()).then_some(meaning)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_for_off_is_zero_except_to_nccl() {
        assert_eq!(meaning("MV2_USE_SHMEM_COLL", "Off").as_deref(), Some("0"));
        assert_eq!(meaning("NCCL_NVLS_ENABLE", "0").as_deref(), Some("0"));
        assert_eq!(meaning("NCCL_NVLS_ENABLE", "Off"), None);
    }
}
