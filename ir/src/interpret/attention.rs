//! Attention, one row at a time, with no tiles and no use of its mask.

use super::{Buffer, Elements, for_each_point};
use crate::attention::{Attention, Element, Index, Term, TermId, Vectors};
use crate::index::Variable;
use crate::scalar::{Scalar, ScalarOp, eval};
use crate::{DType, Literal, TensorType};

struct Point<'a> {
    attention: &'a Attention,
    operands: &'a [Literal],
    coords: Vec<i64>,
}

impl Point<'_> {
    fn coordinate(&self, variable: Variable) -> i64 {
        let (Variable::Axis { id, .. } | Variable::Symbol { id, .. }) = variable;
        self.coords[id as usize]
    }

    fn position(&self, element: &Element) -> i64 {
        element.offset.evaluate(&|variable| self.coordinate(variable))
    }

    fn vector(&self, vectors: &Vectors) -> impl Iterator<Item = f64> {
        let (buffer, start) = (&self.operands[vectors.start.buffer.index()], self.position(&vectors.start));
        (start..start + vectors.width).map(|position| buffer.get(position).to_f64())
    }

    fn terms(&self, probability: f64) -> Vec<Scalar> {
        let mut values: Vec<Scalar> = Vec::new();
        for (term, dtype) in &self.attention.formula.terms {
            values.push(match term {
                Term::Constant(value) => *value,
                Term::Index(expr) => Scalar::from_int(*dtype, expr.evaluate(&|found| self.coordinate(found)).into()),
                Term::Load(element) => self.operands[element.buffer.index()].get(self.position(element)),
                Term::Product(number) => {
                    let [left, right] = self.attention.products[*number].each_ref().map(|side| self.vector(side));
                    Scalar::from_f64(*dtype, left.zip(right).map(|(x, y)| x * y).sum())
                }
                Term::Probability => Scalar::from_f64(*dtype, probability),
                Term::Map(op, ids) => eval(*op, &ids.iter().map(|id| values[id.index()]).collect::<Elements>(), *dtype),
            });
        }
        values
    }
}

pub(super) fn attention(attention: &Attention, operands: &[Literal], types: &[TensorType]) -> Vec<Literal> {
    let mut results: Vec<Buffer> = types.iter().map(Buffer::zeros).collect();
    let (rows, columns) = attention.extents.split_at(attention.column_axis());
    let index = |index: &Index| operands[index.buffer.index()].get(0).to_int() as i64;
    let indices: Vec<i64> = attention.indices.iter().map(index).collect();
    for_each_point(rows, |_, row| {
        let at = |column| Point { attention, operands, coords: [row, &[column], &indices].concat() };
        let mut write = |element: &Element, shift: i64, value: f64| {
            let result = &mut results[element.buffer.index() - operands.len()];
            result.set(at(0).position(element) + shift, Scalar::from_f64(result.ty.dtype, value));
        };
        let mut probabilities = vec![0.0; columns[0] as usize];
        if let (Some(softmax), Some(TermId(score))) = (&attention.softmax, attention.formula.score) {
            let scores: Vec<Scalar> = (0..columns[0]).map(|column| at(column).terms(0.0)[score as usize]).collect();
            let greater = |so_far, &score| eval(ScalarOp::Max, &[so_far, score], DType::F32);
            let maximum = scores.iter().fold(Scalar::lowest(DType::F32), greater).to_f64();
            write(&softmax.maximum, 0, maximum);
            if maximum == f64::NEG_INFINITY && softmax.zero_if_empty {
                return;
            }
            let exponentials = scores.iter().map(|score| (score.to_f64() - maximum).exp());
            let sum: f64 = exponentials.clone().sum();
            write(&softmax.sum, 0, sum);
            probabilities = exponentials.map(|exponential| exponential / sum).collect();
        }
        let terms: Vec<_> =
            (0..).zip(probabilities).map(|(column, probability)| at(column).terms(probability)).collect();
        for (output, weight) in attention.outputs.iter().zip(&attention.formula.weights) {
            let mut sums = vec![0.0; output.values.width as usize];
            for (column, terms) in (0..).zip(&terms) {
                let weight = terms[weight.index()].convert(attention.dtype).to_f64();
                sums.iter_mut().zip(at(column).vector(&output.values)).for_each(|(sum, value)| *sum += weight * value);
            }
            (0..).zip(sums).for_each(|(shift, sum)| write(&output.result.start, shift, sum));
        }
    });
    results.into_iter().map(Literal::from).collect()
}
