//! Keyword arguments, as an engine's settings and a region's options.

use crate::convert::device::DeviceKeywords;
use crate::runtime::errors::{InvalidError, OrRaise};
use crate::runtime::number::named;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyMapping, PyTuple};
use tidewire::{Address, Atomics, Builder, Engine, Pinning, RegionOptions, Rights, Setting};

pub type Keywords<'py> = Bound<'py, PyDict>;

/// Calls `take` for each keyword that is not `None`, and names the keyword in its error.
fn each(
    keywords: Option<&Keywords>,
    mut take: impl FnMut(&str, &Bound<'_, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        take(name.extract()?, &value).inspect_err(|error| {
            _ = error.add_note(name.py(), format!("while processing '{name}'"));
        })?;
    }
    Ok(())
}

fn unknown(name: &str) -> PyErr {
    PyTypeError::new_err(format!("got an unexpected keyword argument '{name}'"))
}

/// The value that `text` names.
pub fn choice<T: Copy>(name: &str, text: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(word, _)| *word == text);
    found.map(|&(_, value)| value).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| word).collect();
        InvalidError::new_err(format!("{name} is {text:?}, but must be one of {words:?}"))
    })
}

pub fn builder(settings: Option<&Keywords>) -> PyResult<Builder> {
    let mut builder = Engine::builder();
    let defaults = settings.map(|it| it.get_item("defaults")).transpose()?.flatten();
    let defaults =
        defaults.filter(|it| !it.is_none()).map(|it| it.cast_into::<PyDict>()).transpose()?;
    each(defaults.as_ref(), |name, value| {
        let text = text(name, value)?;
        builder = value.py().detach(|| builder.clone().set_default(name, &text)).or_raise()?;
        Ok(())
    })?;
    each(settings, |name, value| {
        if name != "defaults" {
            builder = set(builder.clone(), name, value)?;
        }
        Ok(())
    })?;
    Ok(builder)
}

fn set(builder: Builder, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Builder> {
    let setting =
        Setting::ALL.iter().find(|setting| setting.name == name).ok_or_else(|| unknown(name))?;
    if name == "token" {
        return Ok(match value.extract::<&str>() {
            Ok(text) => builder.token(text),
            Err(_) => builder.token(value.extract::<PyBackedBytes>()?),
        });
    }
    let text = text(name, value)?;
    // It may resolve a host name.
    value.py().detach(|| builder.set(setting.name, &text)).or_raise()
}

/// A value as a person would type it.
fn text(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    let is_number = value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>();
    Ok(if let Ok(switch) = value.cast::<PyBool>() {
        if switch.is_true() { "on" } else { "off" }.into()
    } else if let Ok((host, port)) = value.extract::<(String, u16)>() {
        format!("[{host}]:{port}")
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.extract::<Vec<String>>()?.join(",")
    } else if let Ok(numbers) = value.cast::<PyMapping>() {
        let pair = |item: Bound<'_, PyAny>| {
            let (name, number): (String, Bound<'_, PyAny>) = item.extract()?;
            Ok(format!("{name}={}", named::<usize>(&name, &number)?))
        };
        numbers.items()?.iter().map(pair).collect::<PyResult<Vec<_>>>()?.join(",")
    } else if name == "timeout" && is_number {
        format!("{:.6}s", value.extract::<f64>()?)
    } else {
        value.str()?.to_string()
    })
}

/// Resolves a host name, if the text has one, without the GIL.
pub fn address(py: Python<'_>, text: String) -> PyResult<Address> {
    text.parse().or_else(|_| {
        crate::runtime::waiting::on_own_thread(py, move || Address::resolve(&text))?.or_raise()
    })
}

/// A region's options, with those for device memory.
#[derive(Clone, Copy)]
pub struct RegionKeywords {
    pub options: RegionOptions,
    pub device: DeviceKeywords,
}

pub fn region_keywords(rights: u8, keywords: Option<&Keywords>) -> PyResult<RegionKeywords> {
    let rights = Rights::from_bits(rights).ok_or_else(|| {
        InvalidError::new_err(format!("rights is {rights}, which is no combination of Rights"))
    })?;
    let (mut options, mut device) = (RegionOptions::new(rights), DeviceKeywords::default());
    each(keywords, |name, value| {
        match name {
            "pinning" => {
                let all = [
                    ("auto", Pinning::Auto),
                    ("always", Pinning::Always),
                    ("never", Pinning::Never),
                ];
                options = options.pinning(choice(name, value.extract()?, &all)?);
            }
            "atomics" => {
                let all =
                    [("auto", Atomics::Auto), ("cpu", Atomics::Cpu), ("device", Atomics::Device)];
                options = options.atomics(choice(name, value.extract()?, &all)?);
            }
            "revocable" if value.extract()? => options = options.revocable(),
            "read_only" if value.extract()? => options = options.read_only(),
            "revocable" | "read_only" => {}
            "relaxed_ordering" => options = options.relaxed_ordering(value.extract()?),
            _ if device.set(name, value)? => {}
            _ => return Err(unknown(name)),
        }
        Ok(())
    })?;
    Ok(RegionKeywords { options, device })
}
