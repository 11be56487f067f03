//! What the table says about one setting, and the macro that declares them.

use std::sync::LazyLock;

use super::Config;
use super::inert::Inert;
use super::syntax::{Outcome, Words};

/// Every setting: first those with an effect, then the inert ones.
pub static SETTINGS: LazyLock<Vec<Setting>> = LazyLock::new(|| {
    let inert = Inert::settings().into_iter().map(|setting| Setting { inert: true, ..setting });
    Config::settings().into_iter().chain(inert).collect()
});

/// One directive.
pub struct Setting {
    pub name: String,
    /// What it does; for an inert one, why it does nothing.
    pub about: &'static str,
    pub default: &'static str,
    pub inert: bool,
    pub traits: Traits,
    pub(super) takes_many_words: bool,
    pub(super) parse: fn(&mut Config, &Words) -> Outcome,
    pub(super) show: fn(&Config) -> Vec<u8>,
}

/// The ways in which a setting departs from the usual.
#[derive(Default)]
pub struct Traits {
    pub alias: Option<&'static str>,
    /// Valkey's name, which patterns do not match.
    pub valkey: Option<&'static str>,
    /// CONFIG SET refuses it.
    pub immutable: bool,
    /// CONFIG SET takes only its present value, so that tools can replay `CONFIG GET *`.
    pub fixed: bool,
    /// Any other value than the default asks for something that the server cannot give.
    pub only_default: bool,
    /// CONFIG GET needs its exact name.
    pub hidden: bool,
    /// Guarded by `enable-protected-configs`.
    pub protected: bool,
    /// Never logged.
    pub secret: bool,
    /// CONFIG SET refuses it while data is loading.
    pub not_while_loading: bool,
    /// Lines in a file add up.
    pub adds_up: bool,
    /// The default depends on the host or on other settings.
    pub derived: bool,
}

impl Setting {
    pub(super) fn find(name: &[u8]) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| {
            setting.names().any(|known| known.as_bytes().eq_ignore_ascii_case(name))
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        [Some(self.name.as_str()), self.traits.alias, self.traits.valkey].into_iter().flatten()
    }

    /// The words of a value given as one string.
    pub(super) fn words(&self, value: &[u8]) -> Vec<Vec<u8>> {
        if !self.takes_many_words {
            return vec![value.to_vec()];
        }
        let words = value.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        words.map(<[u8]>::to_vec).collect()
    }

    /// Sets a value that the user gave. After an error the field's value is unspecified.
    pub(super) fn assign(&'static self, config: &mut Config, words: &Words) -> Outcome {
        (self.parse)(config, words)?;
        if self.traits.only_default && (self.show)(config) != self.default.as_bytes() {
            return Err(format!("Rutile does not support this. {}", self.about));
        }
        config.given.insert(&self.name);
        Ok(())
    }
}

impl Default for Config {
    fn default() -> Self {
        let mut config = Config::blank();
        for setting in SETTINGS.iter() {
            // Only `dir` can fail, when the working directory is gone; it then stays empty.
            let _ = (setting.parse)(&mut config, &setting.words(setting.default.as_bytes()));
        }
        config.launch_dir = config.dir.clone();
        config
    }
}

/// Declares a struct with one field per setting, and the settings that read and write them.
///
/// A row is `field: Type = syntax, "default", traits...;` under a one-line doc comment. The
/// directive's name is the field's, with dashes.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $vis:vis struct $name:ident {
            $($(#[$other_meta:meta])* $other_vis:vis $other:ident: $other_type:ty,)*
        }
        $(
            #[doc = $about:literal]
            $field:ident: $type:ty = $syntax:expr, $default:literal
            $(, $trait:ident $(= $value:literal)?)*;
        )*
    ) => {
        $(#[$meta])*
        #[derive(Clone)]
        $vis struct $name {
            $($(#[$other_meta])* $other_vis $other: $other_type,)*
            $(#[doc = $about] $vis $field: $type,)*
        }

        impl $name {
            pub(super) fn blank() -> Self {
                $name { $($other: Default::default(),)* $($field: Default::default(),)* }
            }

            pub(super) fn settings() -> Vec<super::Setting> {
                use super::setting::Traits;
                vec![$(super::Setting {
                    name: stringify!($field).replace('_', "-"),
                    about: $about.trim(),
                    default: $default,
                    inert: false,
                    traits: Traits { $($trait: settings!(@trait $($value)?),)* ..Traits::default() },
                    takes_many_words: Syntax::<$type>::takes_many_words(&$syntax),
                    parse: |config, words| {
                        $syntax.parse(words, &mut $name::within_mut(config).$field)
                    },
                    show: |config| $syntax.show(&$name::within(config).$field),
                },)*]
            }
        }
    };
    (@trait) => { true };
    (@trait $value:literal) => { Some($value) };
}
