//! Checks the shim's list of functions against the real headers. One parameter too few would
//! corrupt a call.

use crate::each_mpi;
use crate::job::Fixture;

const LIST: &str = include_str!("../../src/calls/list.rs");

/// The parameters in the parentheses with which `text` starts.
fn parameters(text: &str) -> Vec<&str> {
    let all = text[..text.find(')').unwrap()].split(',').map(str::trim);
    all.filter(|it| !["", "void"].contains(it)).collect()
}

fn fits(role: &str, parameter: &str) -> bool {
    let indirect = parameter.contains(['*', '[']);
    let is = |kind| parameter.split([' ', '*']).next() == Some(kind);
    match role {
        "_" => !is("double") && !is("float"),
        "Comm" => (is("MPI_Comm") || is("MPI_Win")) && !indirect,
        "OldComm" | "NewComm" => (is("MPI_Comm") || is("MPI_Win")) && indirect,
        "File" => is("MPI_File") && !indirect,
        "OldFile" | "NewFile" => is("MPI_File") && indirect,
        "Elements" | "RootElements" => parameter.ends_with("count") && !indirect,
        "Type" | "RootType" => is("MPI_Datatype") && !indirect,
        "LockType" => parameter == "int lock_type",
        "Root" => parameter == "int root",
        "Code" => parameter == "int errorcode",
        "SendTag" => parameter == "int sendtag",
        "Requests" | "NewRequest" => is("MPI_Request") && indirect,
        "To" => ["int dest", "int rank"].contains(&parameter),
        "From" => parameter == "int source",
        "Tag" => ["int tag", "int recvtag"].contains(&parameter),
        "Count" => ["int count", "int incount"].contains(&parameter),
        "Found" => ["int *flag", "int *outcount"].contains(&parameter),
        _ => false,
    }
}

#[test]
fn each_mpi_function_is_listed_as_the_header_declares_it() {
    for mpi in each_mpi("mpicc") {
        let header = Fixture::new().output(&format!(
            "echo '#include <mpi.h>' >all.c; mpicc.{mpi} -E -P all.c | tr -s '\\n ' ' '"
        ));
        let declared = |name: &str| Some(parameters(header.split_once(&format!(" {name}("))?.1));
        let lines = LIST.lines().filter(|line| line.contains(" MPI_"));
        let mut checked = 0;
        for (start, roles) in lines.map(|line| line.split_once('(').unwrap()) {
            let (name, roles) = (start.split_whitespace().nth(1).unwrap(), parameters(roles));
            let large = declared(&format!("{name}_c"));
            assert!(large.is_none() || start.contains("[_c]"), "{name}_c");
            for found in [declared(name).expect(name)].into_iter().chain(large) {
                let all_fit = roles.iter().zip(&found).all(|(role, it)| fits(role, it));
                assert!(all_fit && roles.len() == found.len(), "{name}{found:?}");
            }
            checked += 1;
        }
        assert!(checked > 100);
    }
}
