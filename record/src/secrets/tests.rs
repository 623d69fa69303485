use super::*;

/// With `|` between the arguments.
fn masked(command: &str) -> String {
    mask_command(command.split('|')).join("|")
}

/// `§` stands for the secret.
const FORMS: &[&str] = &[
    // A value with any character in it
    "DB_PASSWORD=ab&§",
    "DB_PASSWORD=ab;§",
    "db.password=ab,§",
    "DB_PASSWORD=correct §",
    "DB_PASSWORD=(a) §",
    "DB_PASSWORD=a'b §",
    "--password=a\n§",
    "--conf=db.password=a §",
    "--export=ALL,DB_PASSWORD=ab,§",
    "Server=a;Password=correct §;Port=1",
    "AccountName=a;AccountKey=§==",
    "postgres://me:ab&§@host/db",
    "postgres://me:§,ab@host/db",
    "postgres://me:a@§@host/db",
    "postgres://me:a §@host/db",
    "s3://AKID:ab/§@bucket/x",
    "https://§@host/x",
    "https://§:x-oauth-basic@host/x",
    "https://host/a?b=1&X-Amz-Signature=§",
    "me:§@tcp(host)/db",
    // Headers
    "-H|Authorization: Basic §",
    "-H|Authorization: token §",
    "-H|X-Api-Key:§",
    "-H|Cookie: a=1; b=§",
    "-H|Authorization:|Bearer|§",
    "-c|curl -H 'Authorization: Basic §' host",
    // Scripts
    "-c|python t.py --token \\\n  §",
    "-c|python t.py --token\\\n  §",
    "-c|python t.py --token\t'a §'",
    "sh|-c|TOKEN='a'\\''b §' app",
    "sh|-c|TOKEN=a\\ § app",
    "sh|-c|export TOKEN=$(echo §); app",
    "sh|-c|env \"DB_PASSWORD=a §\" app",
    "-c|import os; os.environ[\"HF_TOKEN\"] = \"§\"",
    "-c|os.environ['HF_TOKEN']='§'",
    "-c|os.environ.setdefault('HF_TOKEN', '§')",
    "-c|password = \"§\"",
    "-c|password = f\"a §\"",
    "-c|password = \"\"\"a \" §\"\"\"",
    "-c|password: str = '§'",
    "-c|run(['app', '--token', '§'])",
    "-c|set_token('§')",
    "-c|login(\"§\")",
    "-c|use(\"hf_§aaaaaaaaaaaaaaaaaaaaaaaa\")",
    // JSON, YAML and XML
    r#"{"wandb":{"api_key": "§"}}"#,
    r#"{"lr":1,"password": "§"}"#,
    r#"{"password" : "a\", §"}"#,
    r#"{"api_keys": ["a", "§"]}"#,
    r#"{"credentials": {"a": "b", "c": "§"}}"#,
    r#""{\"password\": \"a §\"}""#,
    "{'api_key':'§'}",
    "db:\n  password: correct §",
    "password: >\n  §",
    "<password>§</password>",
    "-----BEGIN RSA PRIVATE KEY-----\n§",
    // A name, and then the value
    "--opts|wandb.api_key|§",
    "configure|set|aws_secret_access_key|§",
    "--wandbKey|§",
    "--wandbkey|§",
    "--api-keys|a|§",
    "--pin|§",
    "--password|--§",
    "--password|=|§",
    "--auth|--password|§",
    "-genv|HF_TOKEN|§",
    "SSHPASS=§",
    // Commands
    "curl|-u|me:§",
    "curl|-u|me:a §",
    "curl|-ume:§",
    "curl|--user=me@org:§",
    "-c|curl -u 'me:a §' host",
    "-c|wandb login 0123456789abcdef§ && python t.py",
    "wandb|login|--relogin|§",
    "docker|login|-u|me|-p|§",
    "sshpass|-p|§|ssh",
    "mysql|-pa§",
    "app|-p§",
    "redis-cli|-a|§",
];

#[test]
fn secrets_are_masked_in_each_form() {
    for form in FORMS {
        let command = form.replace('§', "Zq7MADEUPx");
        let once = masked(&command);
        assert!(!once.contains("MADEUP"), "{form}: {once}");
        assert_eq!(once.split('|').count(), form.split('|').count(), "{form}");
        let last = command.rsplit('|').next().unwrap();
        if masked(last) != last {
            assert!(!mask_variable("NCCL_X", last).contains("MADEUP"), "{form}");
        }
    }
    let piped = mask_command(["echo Zq7 | docker login --password-stdin"]);
    assert_eq!(piped, ["echo *** | docker login --password-stdin"]);
}

#[test]
fn what_stands_around_a_secret_is_kept() {
    for (command, expected) in [
        ("--hf-token|x|y", "--hf-token|***|y"),
        ("env|WANDB_API_KEY=x|app", "env|WANDB_API_KEY=***|app"),
        (
            "--export=ALL,MY_SECRET=x,A=1",
            "--export=ALL,MY_SECRET=***,A=1",
        ),
        (
            "sh|-c|TOKEN='a b' app --api-key x && ls",
            "sh|-c|TOKEN=*** app --api-key *** && ls",
        ),
        ("db=postgres://me:x@host/db", "db=postgres://me:***@host/db"),
        ("https://host/a?sig=x&b=1", "https://host/a?sig=***&b=1"),
        (
            "-H|Authorization: Bearer x|url",
            "-H|Authorization: ***|url",
        ),
        (r#"{"api_key":"x","n":1}"#, r#"{"api_key":***,"n":1}"#),
        (
            "wandb login x && python t.py",
            "wandb login *** && python t.py",
        ),
        ("0123456789abcdef0123456789abcdef|y", "***|y"),
    ] {
        assert_eq!(masked(command), expected);
    }
}

#[test]
fn look_alikes_are_kept() {
    let command = "--tokenizer|gpt2|--max-tokens=5|hf_models/a|key.txt|auth.py|n1:2,n2|é=ü||\
        --no-auth|--fast|--pin-memory|1|--bypass|2|-ppn|4|-u|t.py|TOKEN=|x|/data/key|y|\
        git+https://host/a@v1|/a/0123456789abcdef0123456789abcdef";
    assert_eq!(masked(command), command);
    for (name, value) in [
        ("NCCL_IB_PKEY", "1"),
        ("NCCL_IB_HCA", "=mlx5_0:1,mlx5_1"),
        ("NCCL_PAT_ENABLE", "1"),
        ("I_MPI_PIN", "1"),
        ("LD_LIBRARY_PATH", "/opt/auth:/opt/openssl@3/lib"),
        ("SLURM_CPU_BIND_LIST", "ffffffffffffffffffffffff00000000"),
        ("OMPI_MCA_mca_base_env_list", "A;NCCL_DEBUG=INFO"),
    ] {
        assert_eq!(mask_variable(name, value), value);
    }
}

#[test]
fn a_list_of_variables_keeps_the_values_of_settings_only() {
    assert_eq!(mask_variable("NCCL_AUTH_TOKEN", "1"), MASK);
    assert_eq!(
        mask_variable("OMPI_MCA_mca_base_env_list", "A;DB=x;Y;UCX_TLS=rc"),
        "A;DB=***;***;UCX_TLS=rc"
    );
    assert_eq!(mask_assignments("all,A='x,B=y'", ','), "all,A=***");
}

#[test]
fn any_piece_of_a_form_gives_one_word_for_each_argument() {
    for form in FORMS {
        let cuts = || form.char_indices().map(|(at, _)| at);
        let pieces = cuts().flat_map(|at| [&form[..at], &form[at..]]);
        for piece in pieces {
            assert_eq!(masked(piece).split('|').count(), piece.split('|').count());
            mask_text(piece);
        }
    }
}
