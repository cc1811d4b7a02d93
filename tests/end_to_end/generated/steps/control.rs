//! Loops, branches and calls.

use xlac_frontend::module::Scalar::*;
use xlac_frontend::module::commas;

use crate::generated::builder::{Builder, exact_limit, sketch};
use crate::generated::program::{self, Op, Piece, Value, declarations, types};

/// The arguments, the ops and the results of a region.
pub struct Region(Vec<Value>, Vec<Op>, Vec<Value>);

pub fn pieces(regions: impl IntoIterator<Item = Region>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for Region(arguments, ops, results) in regions {
        let open = format!("{}{{\n^bb0({}):", if pieces.is_empty() { " (" } else { ", " }, declarations(&arguments));
        let close = format!("\n  stablehlo.return {} : {}\n}}", commas(&results), types(&results));
        pieces.extend([Piece::Text(open), Piece::Ops(ops), Piece::Text(close)]);
    }
    [pieces, vec![Piece::Text(")".into())]].concat()
}

impl Builder {
    pub fn region(&mut self, like: &[Value], build: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>) -> Region {
        let arguments: Vec<_> = like.iter().map(|like| self.fresh(like)).collect();
        let (outer, in_scope) = (std::mem::take(&mut self.program.ops), self.pool.len());
        self.pool.extend(arguments.iter().cloned());
        self.depth += 1;
        let results = build(self, &arguments);
        self.depth -= 1;
        self.pool.truncate(in_scope);
        Region(arguments, std::mem::replace(&mut self.program.ops, outer), results)
    }

    /// Some steps, and a value like `like` that depends on the last of them.
    pub fn steps_to(&mut self, like: &Value) -> Value {
        let last = (0..self.random.between(0, 3)).map(|_| self.step()).last();
        let value = match last {
            Some(last) if last.rank() == like.rank() => self.resize(&last, &like.shape),
            Some(last) if last.count() == like.count() => self.reshape(&last, &like.shape),
            Some(last) => {
                let total = self.reduce("add", &last, &(0..last.rank()).collect::<Vec<_>>());
                self.broadcast(&total, &like.shape, &[])
            }
            None => self.operand(&like.shape, like.dtype),
        };
        self.convert(&value, like.dtype)
    }

    /// A value to pass into a region, and the kind of value that may take its place.
    pub fn carried(&mut self) -> (Value, Value) {
        let value = self.any(0);
        let like = Value {
            bound: exact_limit(value.dtype).min(if value.is_float() { 100.0 } else { f64::INFINITY }),
            ..value.clone()
        };
        (self.conforming(&value, &like), like)
    }

    /// A loop with a counter. Its state is recomputed, updated in place at the counter, exchanged or passed on.
    pub fn loop_step(&mut self) -> Value {
        let counter = sketch(&[], self.random.weighted(&[(8, I32), (2, I64), (1, I8)]), 30.0);
        let (first, pace) = (self.random.choose(&[0, 0, 0, 1, 5]), self.random.choose(&[1, 1, 1, 1, 2, 3, -1, -2]));
        let last = first + pace * self.random.between(0, 5) + self.random.between(-1, 1);
        let direction = self.random.choose(if pace > 0 { &["LT", "LT", "LE"] } else { &["GT", "GE"][..] });
        let start = self.splat(&counter, first as f64);
        let limit = if self.random.percent(25) {
            self.parameter(counter.clone(), [last, last])
        } else {
            self.splat(&counter, last as f64)
        };

        let (mut initial, mut state) = (vec![start], vec![counter]);
        for _ in 0..self.random.between(1, 3) {
            let (value, like) = self.carried();
            initial.push(value);
            state.push(like);
        }
        let condition = self.region(&state, |builder, state| {
            let counting = builder.essential(|builder| builder.compare(direction, &state[0], &limit));
            if builder.random.percent(75) {
                return vec![counting];
            }
            // The data may end the loop sooner.
            let other = builder.operand(&state[1].shape, state[1].dtype);
            let differs = builder.compare("NE", &state[1], &other);
            let any = builder.reduce("or", &differs, &Vec::from_iter(0..differs.rank()));
            vec![builder.essential(|builder| builder.binary("and", &counting, &any))]
        });
        let body = self.region(&state, |builder, state| {
            let mut next = vec![builder.counted(&state[0], pace)];
            for own in &state[1..] {
                let value = builder.next_state(own, state);
                next.push(builder.conforming(&value, own));
            }
            next
        });
        let results = self.op_with("while", &Vec::from_iter(&initial), pieces([condition, body]), "", &state);
        self.pool.extend(results.iter().cloned());
        self.random.choose(&results[1..])
    }

    /// The next value of a counter.
    pub fn counted(&mut self, counter: &Value, pace: i64) -> Value {
        let (op, pace) = self.random.choose(&[("add", pace), ("add", pace), ("subtract", -pace)]);
        self.essential(|builder| {
            let pace = builder.splat(counter, pace as f64);
            builder.op(op, &[counter, &pace], "", counter.clone())
        })
    }

    fn next_state(&mut self, own: &Value, state: &[Value]) -> Value {
        match self.random.below(10) {
            0 => own.clone(),
            1 | 2 => state.iter().find(|other| other.id != own.id && other.shape == own.shape).unwrap_or(own).clone(),
            3..6 if own.count() > 0 && own.rank() > 0 => {
                let (dimension, zero) = (self.random.below(own.rank()), self.splat(&state[0], 0.0));
                let (mut starts, mut sizes) = (vec![zero; own.rank()], own.shape.clone());
                (starts[dimension], sizes[dimension]) = (state[0].clone(), 1);
                let source = self.operand(&own.shape, own.dtype);
                let row = self.dynamic_slice(&source, &starts, &sizes);
                self.pool.push(row.clone());
                let row = self.steps_to(&row);
                self.update(own, &row, &starts)
            }
            6 => self.steps_to(own),
            _ => {
                let change = self.steps_to(own);
                self.binary("add", own, &change)
            }
        }
    }

    pub fn branch_step(&mut self) -> Value {
        let (values, like): (Vec<_>, Vec<_>) = (0..self.random.between(1, 2)).map(|_| self.carried()).unzip();
        let (name, selector, count) = match self.random.between(1, 3) {
            2 if self.random.percent(50) => ("if", self.operand(&[], Bool), 2),
            count => ("case", self.positions(&[], count, I32), count),
        };
        let branch = |builder: &mut Self, _: &[Value]| {
            let result = |(value, like): (&Value, &Value)| {
                let value = if builder.random.percent(30) { value.clone() } else { builder.steps_to(like) };
                builder.conforming(&value, like)
            };
            values.iter().zip(&like).map(result).collect()
        };
        let branches: Vec<_> = (0..count).map(|_| self.region(&[], branch)).collect();
        let results = self.op_with(name, &[&selector], pieces(branches), "", &like);
        self.pool.extend(results.iter().cloned());
        results[0].clone()
    }

    /// A function that is applied several times over.
    pub fn call_step(&mut self) -> Value {
        let ((mut value, like), (other, other_like)) = (self.carried(), self.carried());
        let outside = (std::mem::take(&mut self.pool), std::mem::replace(&mut self.sealed, true));
        let Region(arguments, mut ops, results) = self.region(&[other_like, like.clone()], |builder, arguments| {
            let change = builder.steps_to(&arguments[1]);
            let sum = builder.binary("add", &arguments[1], &change);
            vec![builder.conforming(&sum, &like)]
        });
        (self.pool, self.sealed) = outside;
        program::prune(&mut ops, &mut [results[0].id].into());
        let (number, ty) = (self.program.functions.len(), like.ty());
        let (arguments, body) = (declarations(&arguments), program::print(&ops, 1));
        self.program.functions.push(format!(
            "func.func private @f{number}({arguments}) -> {ty} {{{body}\n  return {} : {ty}\n}}\n",
            results[0]
        ));
        for _ in 0..self.random.between(1, 3) {
            value = self.op("func.call", &[&other, &value], &format!("callee = @f{number}"), like.clone());
        }
        value
    }
}
