//! The text of Shardy's meshes and shardings, read into the fields that its bytecode has.

use super::{Parser, Result};
use crate::module::Attr;

impl Parser<'_> {
    /// `<["x"=2, "y"=4], device_ids=[...]>`
    pub(super) fn mesh(&mut self) -> Result<Attr> {
        self.expect("<")?;
        let axes = self.list("[]", |parser| {
            let name = parser.axis_name()?;
            parser.expect("=")?;
            Ok(Attr::from_fields([("name", name), ("size", Attr::Int(parser.integer()?))]))
        })?;
        let devices = if self.eat_all(&[",", "device_ids", "="]) { self.list("[]", Self::integer)? } else { vec![] };
        self.expect(">")?;
        Ok(Attr::from_fields([("axes", Attr::Array(axes.into())), ("device_ids", Attr::from_ints(devices))]))
    }

    /// `<@mesh, [{"x"}, {?}p1], replicated={"y"}>`
    pub(super) fn sharding(&mut self) -> Result<Attr> {
        self.expect("<")?;
        let mesh = if self.eat("mesh") { self.mesh()? } else { Attr::Symbol(self.symbol()?.into()) };
        self.expect(",")?;
        let dimensions = Attr::Array(self.list("[]", Self::dimension_sharding)?.into());
        let mut fields = vec![("mesh", mesh), ("dim_shardings", dimensions)];
        for (keyword, field) in [("replicated", "replicated_axes"), ("unreduced", "unreduced_axes")] {
            let mut axes = Vec::new();
            if self.eat_all(&[",", keyword, "="]) {
                if !self.sees("{") {
                    fields.push(("reduction", Attr::Str(self.word("a reduction")?.into())));
                }
                axes = self.list("{}", Self::axis)?;
            }
            fields.push((field, Attr::Array(axes.into())));
        }
        self.expect(">")?;
        Ok(Attr::from_fields(fields))
    }

    pub(super) fn shardings(&mut self) -> Result<Attr> {
        Ok(Attr::Array(self.list("[]", Self::sharding)?.into()))
    }

    /// `{"x", "y"}`
    pub(super) fn manual_axes(&mut self) -> Result<Attr> {
        Ok(Attr::Array(self.list("{}", Self::axis_name)?.into()))
    }

    fn dimension_sharding(&mut self) -> Result<Attr> {
        let axes = self.list("{}", |parser| if parser.eat("?") { Ok(None) } else { parser.axis().map(Some) })?;
        let is_closed = Attr::Bool(!axes.contains(&None));
        // A priority only guides propagation.
        self.take_while(|byte| byte == b'p' || byte.is_ascii_digit());
        Ok(Attr::from_fields([("axes", Attr::Array(axes.into_iter().flatten().collect())), ("is_closed", is_closed)]))
    }

    /// `"x"` or `"x":(1)2`
    fn axis(&mut self) -> Result<Attr> {
        let mut fields = vec![("name", self.axis_name()?)];
        if self.eat(":") {
            fields.push(("sub_axis_info", self.sub_axis()?));
        }
        Ok(Attr::from_fields(fields))
    }

    fn axis_name(&mut self) -> Result<Attr> {
        Ok(Attr::from_bytes(&self.string_bytes()?))
    }

    pub(super) fn sub_axis(&mut self) -> Result<Attr> {
        self.expect("(")?;
        let before = self.integer()?;
        self.expect(")")?;
        Ok(Attr::from_fields([("pre_size", Attr::Int(before)), ("size", Attr::Int(self.integer()?))]))
    }
}
