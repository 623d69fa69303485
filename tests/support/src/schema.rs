//! Validates JSON output against docs/report.schema.json.

use std::sync::LazyLock;

use boon::{Compiler, SchemaIndex, Schemas};
use serde_json::Value;

const LOCATION: &str = "file:///report.schema.json";
const KINDS: [&str; 6] = ["report", "runs", "log_root", "check", "diff", "on_finding"];

pub struct Schema {
    compiled: Schemas,
    whole: SchemaIndex,
    kinds: [SchemaIndex; KINDS.len()],
}

/// As users have it. It allows keys that it does not know.
pub static PUBLISHED: LazyLock<Schema> = LazyLock::new(|| Schema::compile(source()));
/// It allows none, so that a key cannot be added to the output alone.
pub static CLOSED: LazyLock<Schema> = LazyLock::new(|| {
    let mut schema = source();
    close(&mut schema);
    Schema::compile(schema)
});

fn source() -> Value {
    serde_json::from_str(include_str!("../../../docs/report.schema.json")).unwrap()
}

fn close(schema: &mut Value) {
    if let Some(keywords) = schema.as_object_mut() {
        keywords.values_mut().for_each(close);
        if keywords.contains_key("properties") {
            keywords.insert("additionalProperties".into(), false.into());
        }
    }
}

impl Schema {
    fn compile(source: Value) -> Self {
        let (mut compiler, mut compiled) = (Compiler::new(), Schemas::new());
        compiler.add_resource(LOCATION, source).unwrap();
        let mut compile = |location: &str| compiler.compile(location, &mut compiled).unwrap();
        let kinds = KINDS.map(|kind| compile(&format!("{LOCATION}#/$defs/{kind}")));
        let whole = compile(LOCATION);
        Self {
            compiled,
            whole,
            kinds,
        }
    }

    pub fn allows(&self, output: &Value) -> bool {
        self.compiled.validate(output, self.whole).is_ok()
    }

    #[track_caller]
    pub fn assert_is(&self, kind: &str, output: &Value) {
        let index = KINDS.iter().position(|known| *known == kind).unwrap();
        if let Err(error) = self.compiled.validate(output, self.kinds[index]) {
            panic!("docs/report.schema.json does not describe this {kind}: {error:#}");
        }
    }
}

/// Of one job, of several or of a log root.
#[track_caller]
pub fn assert_is_report(output: &Value) {
    let kind = match (output.get("runs"), output.get("jobs")) {
        (Some(_), _) => "runs",
        (_, Some(_)) => "log_root",
        _ => "report",
    };
    CLOSED.assert_is(kind, output);
}
