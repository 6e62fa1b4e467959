//! A tool's JSON Schema, derived from the type of its arguments. Every byte of it may be paid for in every request.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::Value;

/// The schema on one line. A field's comment is its description.
pub(crate) fn of<T: JsonSchema + DeserializeOwned>() -> String {
    let mut settings = SchemaSettings::draft07();
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    // The type's own comment is for readers of the code.
    schema["description"].take();
    let mut fields = Vec::new();
    let _ = T::deserialize(FieldNames(&mut fields));
    written(&schema, &fields)
}

/// Keeps only what a model needs. A model writes arguments in the schema's order, so `fields` come in the type's own.
fn written(schema: &Value, fields: &[&str]) -> String {
    // An optional field may be left out, and need not say that it may be null too.
    let kind = if schema["type"].is_array() { &schema["type"][0] } else { &schema["type"] };
    let mut parts = vec![format!(r#""type":{kind}"#)];
    if let Some(values) = schema["enum"].as_array() {
        let values: Value = values.iter().filter(|value| !value.is_null()).cloned().collect();
        parts.push(format!(r#""enum":{values}"#));
    }
    if kind == "array" {
        parts.push(format!(r#""items":{}"#, written(&schema["items"], &[])));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let required: Vec<_> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let order = if fields.is_empty() { &required[..] } else { fields };
        let mut properties: Vec<_> = properties.iter().collect();
        properties
            .sort_by_key(|(name, _)| order.iter().position(|field| field == name).unwrap_or(usize::MAX));
        let properties: Vec<_> =
            properties.iter().map(|(name, schema)| format!(r#""{name}":{}"#, written(schema, &[]))).collect();
        parts.push(format!(
            r#""properties":{{{}}},"required":{}"#,
            properties.join(","),
            Value::from(required)
        ));
    }
    if let Some(description) = schema["description"].as_str() {
        parts.push(format!(r#""description":{}"#, Value::from(description.trim_end_matches('.'))));
    }
    format!("{{{}}}", parts.join(","))
}

/// Learns the order of a struct's fields from serde, and then fails.
struct FieldNames<'a>(&'a mut Vec<&'static str>);

impl<'de> de::Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.extend(fields);
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the names are wanted"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct seq tuple
        tuple_struct map enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_schema_is_small_and_in_the_order_of_its_type() {
        let replacement = r#""old":{"type":"string"},"new":{"type":"string"},"all":{"type":"boolean"}"#;
        let edits = format!(
            r#"{{"type":"array","items":{{"type":"object","properties":{{{replacement}}},"required":["old","new"]}}}}"#
        );
        assert_eq!(
            super::of::<crate::edit::Edit>(),
            format!(
                r#"{{"type":"object","properties":{{"path":{{"type":"string"}},{replacement},"edits":{edits}}},"required":["path"]}}"#
            )
        );
    }
}
