//! The OpenRPC document, generated from the types.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::{PROTOCOL_VERSION, ProblemKind, api};

/// Describes every method, event and error.
pub fn document() -> Value {
    let settings = SchemaSettings::draft07().with(|s| s.definitions_path = "/components/schemas".into());
    let mut document = Document { generator: settings.into_generator(), methods: Vec::new() };
    api::describe(&mut document);
    let errors = ProblemKind::ALL
        .iter()
        .map(|kind| (kind.to_string(), json!({"code": kind.code(), "message": kind.as_str()})));
    json!({
        "openrpc": "1.3.2",
        "info": {"title": "coderd", "version": PROTOCOL_VERSION.to_string(), "license": {"name": "MIT"}},
        "methods": document.methods,
        "components": {
            "schemas": document.generator.take_definitions(true),
            "errors": errors.collect::<Map<_, _>>(),
        },
    })
}

pub(crate) struct Document {
    generator: SchemaGenerator,
    methods: Vec<Value>,
}

impl Document {
    pub(crate) fn method<Params: JsonSchema, Output: JsonSchema>(&mut self, name: &str) {
        let method = self.describe::<Params, Output>(name);
        self.methods.push(method);
    }

    /// OpenRPC has no notion of a subscription, so `x-notification` names what follows the result.
    pub(crate) fn subscription<Params: JsonSchema, Frame: JsonSchema>(
        &mut self,
        name: &str,
        notification: &str,
        end: &str,
    ) {
        let mut method = self.describe::<Params, u64>(name);
        method["result"]["name"] = "subscription".into();
        method["x-notification"] =
            json!({"method": notification, "result": self.generator.subschema_for::<Frame>()});
        self.methods.push(method);
        self.methods.push(json!({
            "name": end,
            "description": format!("Ends a `{name}` subscription. The result says whether it was open."),
            "paramStructure": "either",
            "params": [{"name": "subscription", "required": true, "schema": {"type": "integer"}}],
            "result": {"name": "result", "schema": {"type": "boolean"}},
        }));
    }

    fn describe<Params: JsonSchema, Output: JsonSchema>(&mut self, name: &str) -> Value {
        let params = Params::json_schema(&mut self.generator).to_value();
        let result = self.generator.subschema_for::<Output>().to_value();
        method_object(name, &params, &result)
    }
}

/// It takes schemas rather than types, so that it is compiled once and not for each method.
fn method_object(name: &str, params: &Value, result: &Value) -> Value {
    let required = |field: &str| params["required"].as_array().is_some_and(|all| all.contains(&field.into()));
    let mut fields: Vec<_> = params["properties"].as_object().into_iter().flatten().collect();
    fields.sort_by_key(|(field, _)| (!required(field), *field));
    let fields = fields.into_iter().map(|(field, schema)| {
        let mut schema = schema.clone();
        let description = schema.as_object_mut().and_then(|schema| schema.remove("description"));
        json!({"name": field, "description": description, "required": required(field), "schema": schema})
    });
    json!({
        "name": name,
        "description": params["description"],
        "paramStructure": "by-name",
        "params": fields.collect::<Vec<_>>(),
        "result": {"name": "result", "schema": result},
    })
}
