//! A sheet in JSON: a list of objects, an object that holds the list, or one object a line.

use std::fmt;

use domain::{Error, Result};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    Cell, MAX_COLUMNS, Place, Sheet,
    column::{Column, Field},
    text::tidy,
};

/// Objects whose members count as the row's own.
const SECTIONS: [&str; 3] = ["topology", "cabling", "location"];
const MAX_DEPTH: usize = 4;

/// An object's members in their order, with those that are given twice.
struct Members<'a>(Vec<(String, &'a RawValue)>);

/// Values stay slices of the text, which is how their lines and columns are known.
struct Reader<'a> {
    text: &'a str,
    line_starts: Vec<usize>,
    sheet: Sheet,
}

/// A CSV file may begin with a bracket too, in a title such as `[Draft]`.
pub fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let inside = text.strip_prefix('[').map_or(text, str::trim_start);
    inside.starts_with(['{', '[', ']']) || text.starts_with("[\"")
}

pub fn read(text: &str) -> Result<Sheet> {
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
    let mut reader = Reader { text, line_starts: line_starts.collect(), sheet: Sheet::default() };
    for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let document = document.map_err(|error| {
            let message = error.to_string();
            let problem = message.split(" at line ").next().unwrap_or_default();
            Place::new(error.line(), error.column(), "").invalid(format!("is not JSON: {problem}"))
        })?;
        for row in reader.rows(document)? {
            let (place, mut cells) = (reader.place(row, ""), Vec::new());
            reader.object(row, "", 0, &mut cells)?;
            reader.sheet.add(place, cells)?;
        }
    }
    Ok(reader.sheet)
}

impl<'a> Reader<'a> {
    fn rows(&self, document: &'a RawValue) -> Result<Vec<&'a RawValue>> {
        if is_list(document) {
            return self.parse(document);
        }
        let Members(members) = self.parse(document)?;
        let names_one = |(key, value): &(String, &RawValue)| {
            !is_list(value) && Column::named(key).is_some_and(|it| it.field.names_the_machine())
        };
        let mut lists = members.iter().filter(|(_, value)| is_list(value));
        match (lists.next(), lists.next()) {
            _ if members.iter().any(names_one) => Ok(vec![document]),
            (Some((_, list)), None) => self.parse(list),
            _ => Err(self.place(document, "").invalid("expected one list, such as `machines`")),
        }
    }

    fn object(
        &mut self,
        object: &'a RawValue,
        group: &str,
        depth: usize,
        cells: &mut Vec<Cell>,
    ) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(self.place(object, "").invalid("is nested too deeply"));
        }
        for (key, value) in self.parse::<Members>(object)?.0 {
            if SECTIONS.iter().any(|section| key.eq_ignore_ascii_case(section)) && is_object(value)
            {
                self.object(value, group, depth + 1, cells)?;
                continue;
            }
            let Some(mut column) = Column::named(&key) else {
                self.sheet.ignore(&key);
                continue;
            };
            column.group.insert_str(0, group);
            let items = if is_list(value) { self.parse(value)? } else { vec![value] };
            if items.is_empty() {
                let place = self.place(value, &key);
                cells.push(Cell { column: column.clone(), text: String::new(), place });
            }
            if cells.len() + items.len() > MAX_COLUMNS {
                let problem = format!("a machine has at most {MAX_COLUMNS} values");
                return Err(self.place(value, &key).invalid(problem));
            }
            for item in items {
                if column.field == Field::Ports && is_object(item) {
                    self.object(item, &format!("{}.", self.offset(item)), depth + 1, cells)?;
                } else {
                    let (text, place) = (self.scalar(item, &key)?, self.place(item, &key));
                    cells.push(Cell { column: column.clone(), text, place });
                }
            }
        }
        Ok(())
    }

    /// A number stays as it was written, so that `2.48E+15` is known for what it is.
    fn scalar(&self, value: &'a RawValue, key: &str) -> Result<String> {
        match value.get().bytes().next() {
            Some(b'"') => Ok(tidy(&self.parse::<String>(value)?).to_owned()),
            Some(b'{' | b'[' | b't' | b'f') => Err(self.place(value, key).invalid("expected text")),
            _ => Ok(tidy(value.get()).to_owned()),
        }
    }

    fn parse<T: Deserialize<'a>>(&self, value: &'a RawValue) -> Result<T, Error> {
        serde_json::from_str(value.get()).map_err(|error| {
            let message = error.to_string();
            self.place(value, "").invalid(message.split(" at line ").next().unwrap_or_default())
        })
    }

    fn offset(&self, value: &RawValue) -> usize {
        value.get().as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn place(&self, value: &RawValue, key: &str) -> Place {
        let offset = self.offset(value);
        let line = self.line_starts.partition_point(|&start| start <= offset);
        Place::new(line, offset - self.line_starts[line - 1] + 1, key)
    }
}

fn is_list(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object for each machine or cable")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
