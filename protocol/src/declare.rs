//! The two shapes that every wire type takes, so that all of them can grow without breaking a program.

/// Declares wire structs. Plain fields are the arguments of `new`. Fields under `defaulted` are always
/// written and may be missing on input; those under `optional` are `Option`s that are left out when
/// empty. Both kinds get a setter, and they are the only kinds that a released struct may gain.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $field_type:ty,)* }
        $(defaulted { $($(#[$default_meta:meta])* $default:ident: $default_type:ty,)* })?
        $(optional { $($(#[$option_meta:meta])* $option:ident: $option_type:ty,)* })?
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $field_type,)*
            $($($(#[$default_meta])* #[serde(default)] pub $default: $default_type,)*)?
            $($(
                $(#[$option_meta])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $option: Option<$option_type>,
            )*)?
        }

        impl $name {
            /// Takes the required fields, and leaves the rest empty.
            #[allow(clippy::new_without_default, reason = "only some records have no required field")]
            pub fn new($($field: impl Into<$field_type>),*) -> Self {
                Self {
                    $($field: $field.into(),)*
                    $($($default: Default::default(),)*)?
                    $($($option: None,)*)?
                }
            }
            $($(
                #[doc = concat!("Sets `", stringify!($default), "`.")]
                #[must_use]
                #[allow(clippy::should_implement_trait, reason = "a setter has the name of its field")]
                pub fn $default(mut self, value: impl Into<$default_type>) -> Self {
                    self.$default = value.into();
                    self
                }
            )*)?
            $($(
                #[doc = concat!("Sets `", stringify!($option), "`.")]
                #[must_use]
                pub fn $option(mut self, value: impl Into<Option<$option_type>>) -> Self {
                    self.$option = value.into();
                    self
                }
            )*)?
        }
    )*};
}

/// Declares open enums: strings on the wire, where a value from a newer version reads as `Unknown`.
macro_rules! open_enums {
    ($(
        $(#[doc = $doc:literal])*
        $(#[derive($derive:ident)])?
        pub enum $name:ident {
            $($(#[doc = $variant_doc:literal])* $(#[default $($mark:tt)?])? $variant:ident = $wire:literal,)*
        }
    )*) => {$(
        $(#[doc = $doc])*
        $(#[derive($derive)])?
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[doc = $variant_doc])* $(#[default $($mark)?])? #[serde(rename = $wire)] $variant,)*
            /// A value that this version does not know.
            #[serde(other, rename = "unknown")]
            Unknown,
        }

        impl $name {
            /// Every known value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The value as it is written on the wire.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $wire,)*
                    Self::Unknown => "unknown",
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($wire => Ok(Self::$variant),)*
                    _ => Err(format!("`{text}` is not one of: {}", [$($wire),*].join(", "))),
                }
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({
                    "description": concat!($($doc),*).trim(),
                    "anyOf": [
                        $({"const": $wire, "description": concat!($($variant_doc),*).trim()},)*
                        {"type": "string", "description": "Later versions add values."},
                    ],
                })
            }
        }
    )*};
}
