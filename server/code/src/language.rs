//! The languages, their grammars, and which nodes are definitions.

use std::path::Path;

use coderd_config::LanguageFamily as Family;

/// A language that has a grammar.
#[derive(Debug)]
pub struct Language {
    /// As language servers name it.
    pub id: &'static str,
    /// The languages whose files may refer to its own.
    pub family: Family,
    extensions: &'static [&'static str],
    pub(crate) grammar: fn() -> tree_sitter::Language,
    /// Kinds of node, with spaces between them.
    pub(crate) definitions: &'static str,
}

const SCRIPT: &str = "function_declaration generator_function_declaration function_signature class_declaration \
    abstract_class_declaration method_definition method_signature abstract_method_signature interface_declaration \
    type_alias_declaration enum_declaration internal_module variable_declarator";
const C: &str = "function_definition declaration field_declaration struct_specifier union_specifier enum_specifier \
    class_specifier type_definition alias_declaration namespace_definition preproc_def preproc_function_def";

#[rustfmt::skip]
const ALL: &[Language] = &[
    Language {
        id: "rust", family: Family::Rust, extensions: &["rs"], grammar: || tree_sitter_rust::LANGUAGE.into(),
        definitions: "function_item function_signature_item struct_item enum_item union_item trait_item impl_item \
            mod_item type_item const_item static_item macro_definition",
    },
    Language {
        id: "python", family: Family::Python, extensions: &["py", "pyi"], grammar: || tree_sitter_python::LANGUAGE.into(),
        definitions: "function_definition class_definition assignment",
    },
    Language {
        id: "javascript", family: Family::Typescript, extensions: &["js", "mjs", "cjs", "jsx"],
        grammar: || tree_sitter_javascript::LANGUAGE.into(), definitions: SCRIPT,
    },
    Language {
        id: "typescript", family: Family::Typescript, extensions: &["ts", "mts", "cts"],
        grammar: || tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into(), definitions: SCRIPT,
    },
    Language {
        id: "typescriptreact", family: Family::Typescript, extensions: &["tsx"],
        grammar: || tree_sitter_typescript::LANGUAGE_TSX.into(), definitions: SCRIPT,
    },
    Language {
        id: "go", family: Family::Go, extensions: &["go"], grammar: || tree_sitter_go::LANGUAGE.into(),
        definitions: "function_declaration method_declaration method_elem type_spec type_alias const_spec var_spec",
    },
    Language {
        id: "java", family: Family::Java, extensions: &["java"], grammar: || tree_sitter_java::LANGUAGE.into(),
        definitions: "class_declaration interface_declaration enum_declaration record_declaration \
            annotation_type_declaration method_declaration constructor_declaration",
    },
    Language { id: "c", family: Family::C, extensions: &["c"], grammar: || tree_sitter_c::LANGUAGE.into(), definitions: C },
    // A header may be either, and this grammar reads both.
    Language {
        id: "cpp", family: Family::C, extensions: &["h", "cc", "cpp", "cxx", "hh", "hpp", "hxx"],
        grammar: || tree_sitter_cpp::LANGUAGE.into(), definitions: C,
    },
];

impl Language {
    /// Their names, for a message.
    pub const NAMES: &str = "Rust, Python, JavaScript, TypeScript, Go, Java, C and C++";

    /// The language of a file, by its extension.
    pub fn of(path: &Path) -> Option<&'static Self> {
        let extension = path.extension()?.to_str()?;
        ALL.iter().find(|it| it.extensions.contains(&extension))
    }

    /// The command lines of its usual servers, the preferred one first.
    pub fn servers(&self) -> &'static [&'static [&'static str]] {
        match self.family {
            Family::Rust => &[&["rust-analyzer"]],
            Family::Python => &[
                &["basedpyright-langserver", "--stdio"],
                &["pyright-langserver", "--stdio"],
                &["ty", "server"],
                &["pylsp"],
            ],
            Family::Typescript => &[&["typescript-language-server", "--stdio"]],
            Family::Go => &[&["gopls"]],
            Family::Java => &[&["jdtls"]],
            Family::C => &[&["clangd"]],
        }
    }
}
